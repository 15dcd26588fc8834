"""Explains how a job runs, and why it is slower than it might be."""

import statistics

from wiresum.common.algorithm import choose, lacks_slots
from wiresum.common.schedule import ROOTED
from wiresum.controller import reports
from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import JobState, ManagedJob

STRAGGLING_SHARE = 0.1


def choices(plane: Plane, job: ManagedJob) -> tuple[reports.Choice, ...]:
    slots = plane.fewest_slots(job) if job.forecasts else 0
    return tuple(
        reports.Choice(
            collective,
            root if collective in ROOTED else None,
            size,
            choose(forecast.seconds, lacks_slots(slots, job.is_routed), forecast.forces_plan),
            dict(forecast.seconds),
            forecast.problem,
        )
        for (collective, root, size), forecast in sorted(job.forecasts.items())
    )


def algorithm(plane: Plane, job: ManagedJob) -> str:
    """ "switch", "ring", "direct" or "plan" for the job as a whole. Empty until it is placed."""
    if job.layout is None:
        return ""
    chosen = {choice.algorithm for choice in choices(plane, job)}
    if "plan" in chosen:
        return "plan"
    if job.is_routed and "ring" not in chosen and not _is_on_ring(job):
        return "direct" if why_on_hosts(plane, job) else "switch"
    return "ring" if "ring" in chosen or why_on_hosts(plane, job) else "switch"


def why_on_hosts(plane: Plane, job: ManagedJob) -> str:
    """Why the hosts make the job's sums. Empty if switches do."""
    if job.layout is None:
        return ""
    if slots := plane.fewest_slots(job):
        if not _is_on_ring(job):
            return ""
        if lacks_slots(slots, job.is_routed):
            return f"it may use only {slots} slots, too few to beat the ring"
        return "a rank has chosen the ring"
    if job.terms.size == 1:
        return "it has one rank"
    if len(job.domain_ranks) == 1:
        return "all its ranks share memory"
    if job.terms.quota == 0:
        return "it asked for a quota of 0"
    if job.is_routed:
        if job.layout.forest.trees and job.ended is None:
            return "its servers have no room for it"
        return "no server sums for it"
    if not any(plane.memory[switch].slots for switch in job.layout.forest.switches):
        return "its switches have no slots"
    return "its switches have no room for it"


def _is_on_ring(job: ManagedJob) -> bool:
    return any(m.activity.report and m.activity.report.on_ring for m in job.members.values())


def straggler(job: ManagedJob) -> tuple[int | None, str]:
    """The rank that the others wait for, if any, and a sentence that says so.

    Ranks leave a collective together, so the one that spends least time in them came last.
    """
    shares = {r: m.activity.share for r, m in job.members.items() if m.activity.share is not None}
    if job.state is not JobState.RUNNING or not 1 < len(shares) == job.terms.size:
        return None, ""
    rank = min(shares, key=shares.__getitem__)
    own = shares.pop(rank)
    waited = statistics.median(shares.values()) - own
    if waited < STRAGGLING_SHARE:
        return None, ""
    host = job.members[rank].host
    assert host is not None
    return (
        rank,
        f"the others spend {waited:.0%} of their time waiting for rank {rank} on {host.name}",
    )
