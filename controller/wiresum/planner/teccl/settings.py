"""TE-CCL's input file. Like TE-CCL it tolerates unknown keys, but it lists them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from wiresum.common.files import FilePath, printable
from wiresum.common.schedule import Collective, TimeModel
from wiresum.controller.topology.document import Document, NullWord, Place, Value, read_document
from wiresum.controller.topology.validation import suggestion
from wiresum.planner.budget import require_memory
from wiresum.planner.graph import Graph
from wiresum.planner.teccl.topologies import BITS_PER_GB, NAMES, build_topology, gpus_per_chassis

_UNSET = -1
_LARGEST = 1e18
_BYTES_PER_GPU_PAIR = 2_000


@dataclass(frozen=True)
class Settings:
    name: str
    graph: Graph
    collective: Collective
    chunks: int
    """For each source, or in an all-to-all for each pair."""
    timing: TimeModel
    expected_epoch: float
    """Before it was raised to keep delays within the allowed number of epochs."""
    nominal_gb: float
    """The size in TE-CCL's bandwidth formula."""
    horizon: int | None
    time_limit: float
    output: str
    ignored: tuple[str, ...]
    """The keys in the file that have no effect, as `Section.key`."""

    @property
    def size(self) -> int:
        return int(len(self.graph.hosts) * self.chunks * self.timing.chunk_bytes)


class _Section:
    """Remembers which keys were asked for."""

    def __init__(self, document: Document, name: str) -> None:
        self._document, self._name = document, name
        data = document.data.get(name) if isinstance(document.data, dict) else None
        if not isinstance(data, dict):
            raise document.error((), f"not an input of TE-CCL: the object {name!r} is missing")
        self._unread = {key: None if isinstance(v, NullWord) else v for key, v in data.items()}

    @property
    def ignored(self) -> list[str]:
        return [f"{self._name}.{printable(key)}" for key in self._unread]

    def error(self, place: Place, message: str) -> Exception:
        return self._document.error((self._name, *place), message)

    def text(self, key: str, default: str) -> str:
        value = self._unread.pop(key, None)
        if not isinstance(value, str | None):
            raise self.error((key,), "expected a single value")
        return default if value is None else value

    def flag(self, key: str, default: bool) -> bool:
        text = self.text(key, str(default)).lower()
        if text not in ("true", "false", "1", "0"):
            raise self.error((key,), f"{text[:40]!r} is neither true nor false")
        return text in ("true", "1")

    def number(self, key: str, default: float, what: str, fits: Callable[[float], bool]) -> float:
        return self._number((key,), self.text(key, str(default)), what, fits)

    def positive(self, key: str, default: float) -> float:
        what = f"a positive number from {1 / _LARGEST:g} on"
        return self.number(key, default, what, lambda x: x >= 1 / _LARGEST or x == default)

    def count(self, key: str, default: int, least: int = 1, most: int = 10**9) -> int:
        what = f"a whole number from {least} to {most:,}"
        return int(
            self.number(
                key, default, what, lambda x: x == default or (least <= x <= most and not x % 1)
            )
        )

    def delays(self, key: str) -> tuple[float, float]:
        value = self._unread.pop(key, None) or ["0", "0"]
        if not isinstance(value, list) or len(value) != 2:
            raise self.error((key,), "expected two delays in seconds: [GPU links, switch links]")
        first, second = (
            self._number((key, n), item, "a delay from 0 on", lambda x: x >= 0)
            for n, item in enumerate(value)
        )
        return first, second

    def _number(
        self, place: Place, value: Value, what: str, fits: Callable[[float], bool]
    ) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not (abs(number) < _LARGEST and fits(number)):
            raise self.error(place, f"{str(value)[:40]!r} is not {what}")
        return number


def read_settings(path: FilePath) -> Settings:
    document = read_document(path)
    if document.data is None:
        raise document.error((), "the file is empty")
    names = ("TopologyParams", "GurobiParams", "InstanceParams")
    topology, gurobi, instance = sections = [_Section(document, name) for name in names]
    name = topology.text("name", "DGX1")
    if name not in NAMES:
        hint = suggestion(name, NAMES) or f"; the topologies are {', '.join(NAMES)}"
        raise topology.error(("name",), f"unknown topology {name[:40]!r}{hint}")
    chassis = topology.count("chassis", 1)
    side = topology.count("side_length", 4, 2) if name == "Mesh" else 4
    alpha = (0.0, 0.0) if name in ("DGX2", "NDv2") else topology.delays("alpha")
    chunk_gb = topology.number(
        "chunk_size", 1, "a size in GB of a byte or more", lambda x: x >= 1e-9
    )
    gpus = gpus_per_chassis(name, side) * (chassis if name in ("NDv2", "AMD") else 1)
    require_memory(f"a plan for {gpus:,} GPUs", gpus**2 * _BYTES_PER_GPU_PAIR, "use fewer")

    gathers = instance.count("collective", 1, 1, 2) == 1
    switched = gathers and (name in ("DGX2", "NDv2") or (name == "AMD" and chassis > 1))
    copies = switched and instance.flag("switch_copy", True)
    free_exit = switched and not instance.flag("switch_to_gpu_link_on", False)
    graph = build_topology(name, chassis, alpha, side, "copy" if copies else "forward")
    epoch = expected = _expected_epoch(instance, graph, chunk_gb)
    # TE-CCL counts the links that a DGX2 lacks as having no delay, so it never raises that epoch.
    if name != "DGX2":
        ratio = instance.positive("alpha_epoch_duration_ratio_max", 200)
        epoch = max(epoch, min(edge.delay for edge in graph.edges) / ratio)
    threshold = instance.number("alpha_threshold", 0.1, "a number from 0 on", lambda x: x >= 0)
    horizon = instance.count("num_epochs", _UNSET)
    return Settings(
        name=name,
        graph=graph,
        collective="allgather" if gathers else "alltoall",
        chunks=instance.count("num_chunks", 1),
        timing=TimeModel(epoch, chunk_gb * 1e9, not gathers, threshold, free_exit),
        expected_epoch=expected,
        nominal_gb=gpus_per_chassis(name, side) * chassis * chunk_gb,
        horizon=None if horizon == _UNSET else horizon,
        time_limit=3600 * gurobi.positive("time_limit", 2),
        output=instance.text("schedule_output_file", ""),
        ignored=tuple(key for section in sections for key in section.ignored),
    )


def _expected_epoch(instance: _Section, graph: Graph, chunk_gb: float) -> float:
    explicit = instance.positive("epoch_duration", _UNSET)
    if explicit != _UNSET:
        return explicit
    kind = instance.count("epoch_type", 1, 1, 3)
    if kind == 3:
        raise instance.error(("epoch_type",), "type 3 needs an 'epoch_duration'")
    rates = [edge.rate / BITS_PER_GB / chunk_gb for edge in graph.edges]
    return instance.positive("epoch_multiplier", 1) / (max(rates) if kind == 1 else min(rates))
