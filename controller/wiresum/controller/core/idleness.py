"""Keeps a thousand idle subgroups from taking the controller's time."""

from collections.abc import Iterable

from wiresum.controller.core.jobs import ManagedJob

# Ranks report a period late, so a fabric with only a few jobs watches them all.
_IDLE_JOBS_WATCHED = 8
IDLE_RENEWAL_SECONDS = 8.0  # For the jobs that are not watched.


def watched(jobs: Iterable[ManagedJob]) -> list[ManagedJob]:
    """The jobs worth measuring, aging or moving: all that communicate, and the first idle ones."""
    chosen, idle = [], 0
    for job in jobs:
        is_idle = all(member.activity.is_idle for member in job.members.values())
        idle += is_idle
        if not is_idle or idle <= _IDLE_JOBS_WATCHED:
            chosen.append(job)
    return chosen
