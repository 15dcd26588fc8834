"""What each link carried, and for which job. Rates are bits of whole frames a second."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from wiresum import p4
from wiresum.controller.core.base import Plane
from wiresum.controller.core.explaining.samples import (
    Period,
    Sample,
    event_rate,
    growth_rate,
    with_vitals,
)
from wiresum.controller.core.explaining.ways import Way, ways_of
from wiresum.controller.core.jobs import ManagedJob

_UNDER_OUR_HEADER = p4.FRAME_OVERHEAD_BYTES - p4.HEADER_BYTES
_CONTRIBUTIONS = ("merged", "taken", "passed", "bypassed", "evictions_made")
_TOLERANCE = 0.1


def _frame_rate(period: Period, direction: str) -> float:
    """Of what a rank has "sent" or "received"."""
    packets = period.rate(f"packets_{direction}")
    return 8 * (period.rate(f"bytes_{direction}") + _UNDER_OUR_HEADER * packets)


def carried(way: Way, samples: Sequence[Sample]) -> float | None:
    """As a switch counted it, whoever sent it."""
    if (port := way.out_of or way.into) is None:
        return None
    counts = ((s.time, (s.sent if way.out_of else s.received).get(port)) for s in samples)
    return growth_rate([(time, 8 * count[1]) for time, count in counts if count])


class JobTraffic:
    """One job's part of each of its links. Its ranks count that only for their hosts' links."""

    def __init__(self, plane: Plane, job: ManagedJob, samples: Sequence[Sample]) -> None:
        self.ways = ways_of(plane, job)
        self._counted: dict[tuple[str, bool], float] = {}
        ranks, frame = with_vitals(job, samples), 8 * plane.profile.frame_bytes
        if len(ranks) < job.terms.size:
            self._stream, self._is_exact = frame * _chunk_rate(job, samples), False
            return
        sent = received = 0.0
        for rank, period in ranks.items():
            host = job.placed.hosts[rank].name
            rates = _frame_rate(period, "sent"), _frame_rate(period, "received")
            for key, rate in zip([(host, True), (host, False)], rates, strict=True):
                self._counted[key] = self._counted.get(key, 0) + rate
            sent, received = sent + rates[0], received + rates[1]
        streams = [total / len(job.domain_ranks) for total in (sent, received)]
        summed = frame * fmean(period.rate("chunks_in_switch") for period in ranks.values())
        self._stream = max(streams)
        self._is_exact = all(math.isclose(each, summed, rel_tol=_TOLERANCE) for each in streams)

    def on(self, way: Way) -> float:
        if not self.ways.get(way):
            return 0.0
        return self._counted.get((way.host, way.leaves_host), self._stream * self.ways[way])

    def is_exact_on(self, way: Way) -> bool:
        """Between switches, only what they sum for all ranks is known. The rest is estimated."""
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


def _chunk_rate(job: ManagedJob, samples: Sequence[Sample]) -> float:
    """As the switches counted it, for ranks that do not report it."""
    racks = {n.switch: n for n in job.placed.forest.nodes if n.ranks and not n.children}
    arriving = sum(event_rate(job, rack, samples, *_CONTRIBUTIONS) for rack in racks)
    return arriving / max(sum(len(node.ranks) for node in racks.values()), 1)
