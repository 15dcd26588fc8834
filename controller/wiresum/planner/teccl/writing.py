"""A schedule in TE-CCL's output format, whose hops lead from GPU to GPU."""

from collections import defaultdict
from typing import Any, NamedTuple

from wiresum.common.schedule import Schedule
from wiresum.planner.checker import LinkTimes
from wiresum.planner.teccl.settings import Settings


class _Hop(NamedTuple):
    epoch: int
    path: tuple[str, ...]

    def text(self, volume: float | None = None) -> str:
        switches = (" -> " if volume is None else "->").join(self.path[1:-1])
        return (
            f"{self.path[0]}->{self.path[-1]}"
            + ("" if volume is None else f" with volume {volume:.12g}")
            + f" in epoch {self.epoch}"
            + (f" via switches {switches}" if switches else "")
        )


def describe(settings: Settings, schedule: Schedule) -> dict[str, Any]:
    details = _alltoall if schedule.model.divisible else _allgather
    return {
        "1-Epoch_Duration": schedule.model.epoch,
        "2-Expected_Epoch_Duration": settings.expected_epoch,
        "3-Epochs_Required": schedule.epochs,
        "4-Collective_Finish_Time": schedule.predicted_seconds,
        "5-Algo_Bandwidth": settings.nominal_gb / schedule.predicted_seconds,
        **details(settings, schedule, _journeys(schedule, set(settings.graph.hosts))),
    }


def _journeys(schedule: Schedule, gpus: set[str]) -> list[list[_Hop]]:
    """For each transfer, the hops that brought its data from the source."""
    journeys: list[list[_Hop]] = []
    for transfer in schedule.transfers:
        before = journeys[transfer.after[0]] if transfer.after else []
        if transfer.path[0] in gpus:
            journeys.append([*before, _Hop(transfer.epoch, transfer.path)])
        else:
            last = before[-1]
            journeys.append([*before[:-1], _Hop(last.epoch, last.path + transfer.path[1:])])
    return journeys


def _allgather(
    settings: Settings, schedule: Schedule, journeys: list[list[_Hop]]
) -> dict[str, Any]:
    times, gpus = LinkTimes(settings.graph, schedule.model), set(settings.graph.hosts)
    met: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    flows, paths = [], {}
    for transfer, journey in zip(schedule.transfers, journeys, strict=True):
        chunk, target, last = schedule.chunks[transfer.chunk], transfer.path[-1], journey[-1]
        if target in gpus:
            source, arrival = chunk.origins[0], times.epochs(last.path, last.epoch)[-1]
            met[f"GPU {target}"][f"GPU {source}"][f"Chunk {chunk.part}"] = (
                arrival * schedule.model.epoch
            )
            flows.append((last.epoch, _flow(chunk.part, source, last.text())))
            paths[_key(target, chunk.part, source, arrival - 1)] = [hop.text() for hop in journey]
    return {
        "6-Demand_Met": met,
        "7-Flows": [text for _, text in sorted(flows)],
        "8-Chunk paths": paths,
    }


def _alltoall(settings: Settings, schedule: Schedule, journeys: list[list[_Hop]]) -> dict[str, Any]:
    times, gpus = LinkTimes(settings.graph, schedule.model), len(settings.graph.hosts)
    relayed = {number for transfer in schedule.transfers for number in transfer.after}
    volumes: dict[tuple[_Hop, int, str], float] = defaultdict(float)
    routes = defaultdict(list)
    for number, (transfer, journey) in enumerate(zip(schedule.transfers, journeys, strict=True)):
        chunk, volume = schedule.chunks[transfer.chunk], transfer.span[1] - transfer.span[0]
        label = chunk.block % gpus + gpus * chunk.part
        volumes[journey[-1], label, chunk.origins[0]] += volume
        if number not in relayed:
            routes[chunk.targets[0], label, chunk.origins[0]].append((journey, volume))
    paths = {}
    for demand, found in routes.items():
        last = max(times.epochs(hops[-1].path, hops[-1].epoch)[-2] for hops, _ in found)
        paths[_key(*demand, last)] = [
            [[hop.epoch, hop.text(volume)] for hop in hops] for hops, volume in found
        ]
    flows = [
        _flow(label, source, hop.text(volume))
        for (hop, label, source), volume in sorted(volumes.items())
    ]
    return {"7-Flows": flows, "8-Chunk paths": paths}


def _flow(chunk: int, source: str, hop: str) -> str:
    return f"Chunk {chunk} from {source} traveled over {hop}"


def _key(target: str, chunk: int, source: str, epoch: int) -> str:
    return f"Demand at {target} for chunk {chunk} from {source} met by epoch {epoch}"
