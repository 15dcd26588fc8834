"""Turns the switches' eviction counters into events. Switches evict without asking anyone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wiresum.controller.core.events import EventLog
from wiresum.controller.core.jobs import ManagedJob

# Jobs that compete evict all the time, so one event stands for all of this period.
_QUIET_SECONDS = 5.0


@dataclass
class _Tally:
    made: int = 0
    suffered: int = 0
    told_at: float = float("-inf")


class Preemptions:
    """Works out who evicted whom on one switch, from the growth of each job's counters."""

    def __init__(self, switch: str, log: EventLog) -> None:
        self._switch = switch
        self._log = log
        self._tallies: dict[ManagedJob, _Tally] = {}

    def follow(self, job: ManagedJob) -> None:
        """A job may come and go between two readings."""
        self._tallies.setdefault(job, _Tally())

    def notice(
        self, present: Sequence[ManagedJob], last_evictors: Mapping[ManagedJob, int], now: float
    ) -> None:
        """Call it after reading the counters of the `present` jobs. Others have final ones."""
        for job in present:
            self.follow(job)
        departed = self._tallies.keys() - set(present)
        made = {j: self._count(j, "evictions_made") - t.made for j, t in self._tallies.items()}
        for victim, tally in self._tallies.items():
            suffered = self._count(victim, "evictions_suffered") - tally.suffered
            if not suffered or (now < tally.told_at + _QUIET_SECONDS and not departed):
                continue
            # A job may also take over its own stale slots, which is no preemption.
            if rivals := [job for job, count in made.items() if count and job is not victim]:
                last = last_evictors.get(victim)
                evictor = max(rivals, key=lambda job: (job.job_id == last, made[job]))
                self._tell(evictor, victim, min(suffered, made[evictor]))
                tally.told_at = now
            if rivals or made[victim]:
                tally.suffered += suffered
        if all(
            self._count(j, "evictions_suffered") == t.suffered for j, t in self._tallies.items()
        ):
            for job, count in made.items():
                self._tallies[job].made += count
        for job in departed:
            del self._tallies[job]

    def _count(self, job: ManagedJob, event: str) -> int:
        return job.counters.get(self._switch, {}).get(event, 0)

    def _tell(self, evictor: ManagedJob, victim: ManagedJob, count: int) -> None:
        slots = "a slot" if count == 1 else f"{count:,} slots"
        message = f"{evictor.name} took {slots} from {victim.name} on {self._switch}"
        self._log.add(
            "preemption", message, job=evictor.name, victim=victim.name, switch=self._switch
        )
