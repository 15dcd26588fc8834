"""What the ranks and the switches said at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.inspection import Slot
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.topology.network import End
from wiresum.rpc import controller_pb2 as pb


class RankSample(NamedTuple):
    report: RankReport
    vitals: pb.Vitals | None  # None if damaged, or from an earlier release.


@dataclass
class Sample:
    """A switch that could not be read is left out, and a silent rank has its last report."""

    time: float
    ranks: dict[ManagedJob, dict[int, RankSample]] = field(default_factory=dict)
    unanswered: dict[tuple[ManagedJob, int], RankReport | None] = field(default_factory=dict)
    # Packets and bytes, by port.
    sent: dict[End, tuple[int, int]] = field(default_factory=dict)
    received: dict[End, tuple[int, int]] = field(default_factory=dict)
    # The rest is by switch.
    counters: dict[str, dict[ManagedJob, Mapping[str, int]]] = field(default_factory=dict)
    held: dict[str, dict[ManagedJob, int]] = field(default_factory=dict)
    slots: dict[str, list[Slot]] = field(default_factory=dict)  # Some of the watched job's.


class Period(NamedTuple):
    """One rank, from its first sample to its last."""

    first: RankSample
    last: RankSample

    @property
    def seconds(self) -> float:
        return self.last.report.elapsed - self.first.report.elapsed

    @property
    def has_vitals(self) -> bool:
        return self.first.vitals is not None and self.last.vitals is not None

    def growth(self, total: str) -> float:
        """Of a field of `Vitals`."""
        return max(0.0, float(getattr(self.last.vitals, total) - getattr(self.first.vitals, total)))

    def rate(self, total: str) -> float:
        return self.growth(total) / self.seconds


def periods(job: ManagedJob, samples: Sequence[Sample]) -> dict[int, Period]:
    """By rank, for those that have reported more than once."""
    found: dict[int, Period] = {}
    for sample in samples:
        for rank, latest in sample.ranks.get(job, {}).items():
            found[rank] = Period(found[rank].first if rank in found else latest, latest)
    return {rank: period for rank, period in found.items() if period.seconds > 0}


def with_vitals(job: ManagedJob, samples: Sequence[Sample]) -> dict[int, Period]:
    return {rank: period for rank, period in periods(job, samples).items() if period.has_vitals}


def growth_rate(readings: Sequence[tuple[float, int]]) -> float | None:
    """Of a counter, from its times and values. None if it was not read twice, or has restarted."""
    if len(readings) < 2:
        return None
    (began, first), (ended, last) = readings[0], readings[-1]
    return (last - first) / (ended - began) if last >= first else None


def event_rate(job: ManagedJob, switch: str, samples: Sequence[Sample], *events: str) -> float:
    """How often a second the switch counted these events for the job."""
    readings = [
        (sample.time, sum(counters[event] for event in events))
        for sample in samples
        if (counters := sample.counters.get(switch, {}).get(job))
    ]
    return growth_rate(readings) or 0.0
