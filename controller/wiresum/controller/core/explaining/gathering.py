"""Reduces the samples of a job to the evidence on which it is judged."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

from wiresum.common.algorithm import lacks_slots
from wiresum.controller.core.base import Plane
from wiresum.controller.core.explaining.evidence import (
    Evidence,
    LinkEvidence,
    RankEvidence,
    SlotEvidence,
)
from wiresum.controller.core.explaining.lags import lags
from wiresum.controller.core.explaining.losses import Losses
from wiresum.controller.core.explaining.samples import Period, Sample, event_rate, periods
from wiresum.controller.core.explaining.traffic import JobTraffic, carried, divide
from wiresum.controller.core.explaining.ways import hosts_beyond
from wiresum.controller.core.jobs import ManagedJob, RankState
from wiresum.controller.core.pressure import MISSES, REQUESTS

_QUEUE_BYTES = 8000  # About four packets, as the kernel counts them.
_FEWEST_LOOKS = 4
_ABSENCES = {RankState.GONE: "has died", RankState.LEFT: "has left"}


def gather(plane: Plane, job: ManagedJob, samples: Sequence[Sample]) -> Evidence:
    ranks = periods(job, samples)
    vital = [period for period in ranks.values() if period.has_vitals]
    is_modern = len(vital) == len(ranks)
    calls = median(period.rate("calls") for period in vital) if vital else None
    return Evidence(
        job=job.name,
        seconds=samples[-1].time - samples[0].time,
        ranks=tuple(_rank(job, r, ranks.get(r), is_modern) for r in range(job.terms.size)),
        links=tuple(_links(plane, job, samples)),
        slots=max(_slots(plane, job, samples), key=lambda each: each.missed, default=None),
        calls=calls,
        call_bytes=_byte_rate(job, ranks) / calls if calls and is_modern else None,
        delays=_delays(job, samples),
        round_trip=_round_trip(job, samples) if is_modern else None,
        repaired=max((p.growth("repaired") / max(p.growth("chunks"), 1) for p in vital), default=0),
        priorities={other.name: other.priority for other in (*samples[-1].ranks, job)},
        is_routed=job.is_routed,
        unread=tuple(s for s in job.placed.forest.switches if s not in samples[-1].counters),
    )


def _rank(job: ManagedJob, rank: int, period: Period | None, is_modern: bool) -> RankEvidence:
    host, absence = job.placed.hosts[rank].name, _ABSENCES.get(job.members[rank].state)
    if absence or period is None:
        return RankEvidence(rank, host, absence or "does not answer")
    # This leaves out the messages of a collective, but is all that every release reports.
    communicating = period.last.report.communicating - period.first.report.communicating
    calling = min(max(communicating / period.seconds, 0), 1)
    if (vitals := period.last.vitals) is None or not period.has_vitals:
        return RankEvidence(rank, host, calling=calling)

    def share(total: str) -> float:
        return min(1.0, period.rate(total))

    has_times = vitals.HasField("stalled")
    return RankEvidence(
        rank,
        host,
        calling=share("calling") if is_modern else calling,
        moving=share("moving"),
        running=share("running") if has_times else None,
        stalled=share("stalled") if has_times else None,
    )


def _byte_rate(job: ManagedJob, ranks: Mapping[int, Period]) -> float:
    """Of the domain that moves most, or where it moves more in memory, of the rank."""
    return max(
        max(
            *(sum(p.rate(f"bytes_{way}") for p in local) for way in ("sent", "received")),
            *(period.rate("bytes_shared") for period in local),
        )
        for domain in job.domain_ranks
        for local in [[ranks[rank] for rank in domain if rank in ranks]]
    )


def _round_trip(job: ManagedJob, samples: Sequence[Sample]) -> float | None:
    """Of the rank with the most chunks in flight, whose chunks wait longest."""
    times: defaultdict[int, list[float]] = defaultdict(list)
    for sample in samples:
        for rank, (_, vitals) in sample.ranks[job].items():
            if vitals and vitals.round_trip:
                times[rank].append(vitals.round_trip)
    return max(map(median, times.values()), default=None)


def _delays(job: ManagedJob, samples: Sequence[Sample]) -> dict[frozenset[str], float]:
    hosts = [host.name for host in job.placed.hosts]
    delays: defaultdict[frozenset[str], list[float]] = defaultdict(list)
    for pair in pairwise(samples):
        for rank, ((_, earlier), (_, later)) in periods(job, pair).items():
            answers = {each.node: each.answers for each in earlier.senders} if earlier else {}
            for each in later.senders if later else ():
                if each.node < len(hosts) and each.answers > answers.get(each.node, each.answers):
                    delays[frozenset((hosts[rank], hosts[each.node]))].append(each.delay)
    return {ends: median(all_) for ends, all_ in delays.items() if len(all_) >= _FEWEST_LOOKS}


def _queues(job: ManagedJob, samples: Sequence[Sample]) -> dict[str, float]:
    """By host, the share of the looks at moving data that found a queue in its interface."""
    looks: defaultdict[str, list[bool]] = defaultdict(list)
    for sample in samples:
        unsent: Counter[str] = Counter()
        for rank, (_, vitals) in sample.ranks[job].items():
            if vitals and vitals.is_moving:
                unsent[job.placed.hosts[rank].name] += vitals.unsent
        for host, count in unsent.items():
            looks[host].append(count >= _QUEUE_BYTES)
    return {host: fmean(each) for host, each in looks.items() if len(each) >= _FEWEST_LOOKS}


def _links(plane: Plane, job: ManagedJob, samples: Sequence[Sample]) -> Iterator[LinkEvidence]:
    traffic = {each: JobTraffic(plane, each, samples) for each in samples[-1].ranks}
    losses, queues = Losses(samples, plane.profile), _queues(job, samples)
    waits = lags(plane.network, job, samples) if plane.network else {}
    beyond = hosts_beyond(plane, job)
    for way in traffic[job].ways:
        total = carried(way, samples)
        rates = divide(way, total, traffic)
        yield LinkEvidence(
            way.source,
            way.target,
            way.rate,
            way.host,
            own=rates.get(job, 0.0),
            rivals={other.name: rate for other, rate in rates.items() if other is not job},
            foreign=max(0.0, (total or 0) - sum(rates.values())),
            loss=losses.on(way),
            queued=queues.get(way.host) if way.leaves_host else None,
            lag=waits.get(way, 0.0),
            beyond=beyond.get(way, frozenset()),
        )


def _slots(plane: Plane, job: ManagedJob, samples: Sequence[Sample]) -> Iterator[SlotEvidence]:
    for switch in sorted(job.placed.forest.shared_switches & plane.memory.keys()):
        pool, quota = plane.memory[switch].slots, plane.quota(job, switch)
        if not pool and plane.fewest_slots(job):
            continue  # It was never meant to sum.
        requests = event_rate(job, switch, samples, *REQUESTS)
        misses = event_rate(job, switch, samples, *MISSES)
        missed = min(1.0, misses / requests) if requests else 0.0
        if lacks_slots(quota, job.is_routed) and not requests:
            missed = 1.0  # It has taken the ring.
        own_quota = job.terms.quota is not None and job.terms.quota <= quota
        holders: dict[str, float] = {}
        for other in plane.jobs_on(switch):
            held = [s.held[switch].get(other, 0) for s in samples if switch in s.held]
            # What keeps the job's quota below the pool is set aside for the others.
            kept = plane.quota(other, switch) if quota < pool and other.merges_on(switch) else 0
            if other is not job and (slots := max(fmean(held or [0]), min(kept, pool - quota))):
                holders[other.name] = slots
        yield SlotEvidence(switch, pool, quota, missed, {} if own_quota else holders, own_quota)
