"""What each link carried, and for which job. Rates are bits of whole frames a second."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from wiresum import p4
from wiresum.controller.core.base import Plane
from wiresum.controller.core.explaining.samples import Period, Sample, event_rate, with_vitals
from wiresum.controller.core.explaining.ways import Way, ways_of
from wiresum.controller.core.jobs import ManagedJob

_UNDER_OUR_HEADER = p4.FRAME_OVERHEAD_BYTES - p4.HEADER_BYTES
_CONTRIBUTIONS = ("merged", "taken", "passed", "bypassed", "evictions_made")
_MOSTLY = 0.9


def frame_rate(period: Period, direction: str) -> float:
    """Of what a rank has "sent" or "received"."""
    packets = period.rate(f"packets_{direction}")
    return 8 * (period.rate(f"bytes_{direction}") + _UNDER_OUR_HEADER * packets)


def carried(way: Way, samples: Sequence[Sample]) -> float | None:
    """As a switch counted it, whoever sent it."""
    port = way.out_of or way.into
    counts = [
        (s.time, (s.sent if way.out_of else s.received).get(port or ("", 0))) for s in samples
    ]
    read = [(time, count[1]) for time, count in counts if count]
    if len(read) < 2 or read[-1][1] < read[0][1]:
        return None
    return 8 * (read[-1][1] - read[0][1]) / (read[-1][0] - read[0][0])


class JobTraffic:
    """One job's part of each of its links. Its ranks count that only for their hosts' links."""

    def __init__(self, plane: Plane, job: ManagedJob, samples: Sequence[Sample]) -> None:
        self.ways = ways_of(plane, job)
        self._counted: dict[tuple[str, bool], float] = {}
        ranks, frame = with_vitals(job, samples), 8 * plane.profile.frame_bytes
        domains = len(job.domain_ranks)
        self._is_exact = False
        if len(ranks) < job.terms.size:
            forest = job.placed.forest
            racks = {node.switch: node for node in forest.nodes if node.ranks and not node.children}
            arriving = sum(event_rate(job, rack, samples, *_CONTRIBUTIONS) for rack in racks)
            senders = sum(len(node.ranks) for node in racks.values())
            self._stream = frame * arriving / max(senders, 1)
            return
        counted: dict[tuple[str, bool], float] = {}
        for rank, period in ranks.items():
            for direction in ("sent", "received"):
                key = job.placed.hosts[rank].name, direction == "sent"
                counted[key] = counted.get(key, 0) + frame_rate(period, direction)
        self._counted = counted
        self._stream = sum(rate for (_, is_sent), rate in counted.items() if is_sent) / domains
        summed = frame * fmean(period.rate("chunks_in_switch") for period in ranks.values())
        self._is_exact = summed >= _MOSTLY * self._stream

    def on(self, way: Way) -> float:
        if not self.ways.get(way):
            return 0.0
        return self._counted.get((way.host, way.leaves_host), self._stream * self.ways[way])

    def is_exact_on(self, way: Way) -> bool:
        """Messages and the ring need not follow the tree, so between switches they are a guess."""
        return self._is_exact or (way.host, way.leaves_host) in self._counted


def divide(
    way: Way, total: float | None, jobs: Mapping[ManagedJob, JobTraffic]
) -> dict[ManagedJob, float]:
    """Each job's rate on a link. The estimates are scaled to what the exact ones leave."""
    rates = {job: rate for job, traffic in jobs.items() if (rate := traffic.on(way))}
    estimated = [job for job in rates if not jobs[job].is_exact_on(way)]
    if total is not None and estimated:
        estimates = sum(rates[job] for job in estimated)
        left = max(0.0, total - sum(rates.values()) + estimates)
        rates |= {job: rates[job] * left / estimates for job in estimated}
    return rates
