"""Reads a file in TE-CCL's output format, ours or TE-CCL's own, and hands it to the checker."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from wiresum import InputError
from wiresum.common.files import FilePath, parse_json, printable, read_plan_bytes
from wiresum.common.schedule import Chunk, PlannedJob, Schedule, Transfer
from wiresum.planner.checker import InvalidPlanError, LinkTimes, check_schedule
from wiresum.planner.jobs import require_room
from wiresum.planner.teccl.settings import Settings

_HOP = re.compile(
    r"(\d+)->(\d+)(?: with volume (\d+\.?\d*(?:[eE][-+]?\d+)?))? in epoch (\d{1,12})"
    r"(?: via switches (\d+(?: ?-> ?\d+)*))?"
)
_FLOW = re.compile(r"Chunk (\d{1,12}) from (\d+) traveled over (.*)")
_KEY = re.compile(r"Demand at (\d+) for chunk (\d{1,12}) from (\d+) met by epoch (\d{1,12})")

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Route = list[tuple[int, str]]


class _Output(BaseModel):
    epoch: _Positive = Field(alias="1-Epoch_Duration")
    epochs: int = Field(alias="3-Epochs_Required", gt=0, lt=10**12)
    finish: _Positive = Field(alias="4-Collective_Finish_Time")
    bandwidth: _Positive = Field(alias="5-Algo_Bandwidth")
    met: dict[str, dict[str, dict[str, float]]] = Field({}, alias="6-Demand_Met")
    flows: list[str] = Field(validation_alias=AliasChoices("7-Flows", "6-Flows"))
    paths: dict[str, list[str | _Route]] = Field(
        validation_alias=AliasChoices("8-Chunk paths", "7-chunk paths")
    )


class _Hop(NamedTuple):
    path: tuple[str, ...]
    epoch: int
    volume: float


def check_output(settings: Settings, path: FilePath) -> Schedule:
    """Raises InvalidPlanError unless the file is a valid plan at its own epoch length."""
    try:
        output = _Output.model_validate(parse_json(read_plan_bytes(path), str(path)))
    except ValidationError as error:
        fault = error.errors()[0]
        where = printable(": ".join(str(part)[:100] for part in (*fault["loc"][:2], fault["msg"])))
        raise InputError(f"{path}: not in TE-CCL's output format: {where}") from None
    require_room(settings.graph, len(settings.graph.hosts) ** 2 * settings.chunks)
    return _Reader(settings, output).check()


class _Reader:
    def __init__(self, settings: Settings, output: _Output) -> None:
        self.settings = settings
        self.output = output
        self.model = replace(settings.timing, epoch=output.epoch)
        self.times = LinkTimes(settings.graph, self.model)
        self.chunks: list[Chunk] = []
        self.numbers: dict[tuple[str, int], int] = {}
        """Each chunk's place, by its source and TE-CCL's label."""
        gpus, count = settings.graph.hosts, settings.chunks
        for rank, source in enumerate(gpus):
            for part in range(count):
                if not self.model.divisible:
                    others = gpus[:rank] + gpus[rank + 1 :]
                    self._add(part, Chunk(0, rank, part, count, (source,), others))
                    continue
                for place, target in enumerate(gpus):
                    block, label = rank * len(gpus) + place, place + len(gpus) * part
                    if target != source:
                        self._add(label, Chunk(0, block, part, count, (source,), (target,)))

    def _add(self, label: int, chunk: Chunk) -> None:
        self.numbers[chunk.origins[0], label] = len(self.chunks)
        self.chunks.append(chunk)

    def _chunk(self, source: str, label: str) -> int:
        if (source, int(label)) not in self.numbers:
            raise InvalidPlanError(f"the collective has no chunk {label} from {source}")
        return self.numbers[source, int(label)]

    def check(self) -> Schedule:
        settings, output, graph = self.settings, self.output, self.settings.graph
        transfers = tuple(self._routes() if self.model.divisible else self._flows())
        job = PlannedJob(
            settings.name,
            settings.collective,
            graph.hosts,
            settings.size,
            None,
            1,
            output.epochs,
            0,
        )
        schedule = Schedule(
            graph.fingerprint,
            "",
            self.model,
            output.epochs,
            0,
            (job,),
            tuple(self.chunks),
            transfers,
        )
        check_schedule(graph, schedule)
        finish = schedule.predicted_seconds
        _require_close("the finish time", output.finish, finish)
        _require_close("the bandwidth", output.bandwidth, settings.nominal_gb / finish)
        if not self.model.divisible:
            self._check_summaries()
        return schedule

    def _flow_hops(self) -> Iterator[tuple[int, _Hop]]:
        for text in self.output.flows:
            label, source, hop = _fields(_FLOW, text)
            yield self._chunk(source, label), _hop(hop)

    def _flows(self) -> Iterator[Transfer]:
        """Flows that leave a GPU together are one send, as far as they share copying switches."""
        copying = any(node.mode == "copy" for node in self.settings.graph.nodes)
        sent: dict[tuple[int, int, tuple[str, ...]], int] = {}
        first: dict[tuple[int, str], tuple[int, int]] = {}
        count = 0
        for chunk, (path, epoch, _) in sorted(self._flow_hops(), key=lambda flow: flow[1].epoch):
            times, start = self.times.epochs(path, epoch), 0
            if set(path[1:-1]) & set(self.settings.graph.hosts):
                raise InvalidPlanError(f"the flow {' -> '.join(path)} takes a GPU for a switch")
            after = first.get((chunk, path[0]), ())[1:]
            for stop in range(1, len(path)) if copying else [len(path) - 1]:
                key = chunk, epoch, path[: stop + 1]
                if key not in sent or stop == len(path) - 1:
                    sent[key], count = count, count + 1
                    yield Transfer(chunk, path[start : stop + 1], times[start], after)
                after, start = (sent[key],), stop
            arrival = times[-1], count - 1
            first[chunk, path[-1]] = min(arrival, first.get((chunk, path[-1]), arrival))

    def _routes(self) -> Iterator[Transfer]:
        """The list of flows merges equal lines, so only the paths tell the whole volume."""
        count = 0
        sent: dict[int, float] = defaultdict(float)
        for key, routes in self.output.paths.items():
            _, label, source, _ = _fields(_KEY, key)
            chunk = self._chunk(source, label)
            for route in routes:
                if isinstance(route, str) or not route:
                    raise InvalidPlanError(f"{key!r} does not list an AllToAll's routes")
                hops = sorted((_hop(text) for _, text in route), key=lambda hop: hop.epoch)
                span = sent[chunk], sent[chunk] + min(hop.volume for hop in hops)
                sent[chunk] = span[1]
                for place, hop in enumerate(hops):
                    after = (count - 1,) if place else ()
                    yield Transfer(chunk, hop.path, hop.epoch, after, span=span)
                    count += 1

    def _check_summaries(self) -> None:
        """An AllGather's paths and arrival times must tell the same story as its flows."""
        flows, listed = set(self._flow_hops()), set()
        for key, texts in self.output.paths.items():
            target, label, source, by = _fields(_KEY, key)
            chunk, node, arrival = self._chunk(source, label), source, 0
            for hop in (_hop(str(text)) for text in texts):
                if (chunk, hop) not in flows or hop.path[0] != node or hop.epoch < arrival:
                    raise InvalidPlanError(f"the path of {key!r} does not follow the flows")
                node, arrival = hop.path[-1], self.times.epochs(hop.path, hop.epoch)[-1]
            if (node, arrival) != (target, int(by) + 1):
                raise InvalidPlanError(f"the path of {key!r} reaches {node} in epoch {arrival}")
            met = self.output.met.get(f"GPU {target}", {}).get(f"GPU {source}", {})
            claimed = met.get(f"Chunk {label}", math.nan)
            _require_close(f"the arrival time of {key!r}", claimed, arrival * self.model.epoch)
            listed.add((chunk, target))
        if missing := sum(len(chunk.targets) for chunk in self.chunks) - len(listed):
            raise InvalidPlanError(f"{missing} of the demands have no path")


def _fields(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    match = pattern.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text[:100]!r} is not in TE-CCL's output format")
    return match.groups("")


def _hop(text: str) -> _Hop:
    source, target, volume, epoch, switches = _fields(_HOP, text)
    return _Hop((source, *re.findall(r"\d+", switches), target), int(epoch), float(volume or 1))


def _require_close(what: str, claimed: float, actual: float) -> None:
    if not math.isclose(claimed, actual, rel_tol=1e-6):
        raise InvalidPlanError(f"{what} is given as {claimed:g}, but is {actual:g}")
