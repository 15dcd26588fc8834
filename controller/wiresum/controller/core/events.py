"""What happened on the fabric, found by comparing the control plane with how it last was."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from wiresum.common.failures import name_ranks
from wiresum.controller.core.jobs import JobState, ManagedJob, RankState
from wiresum.controller.placement.trees import Forest
from wiresum.controller.reports import Event

EVENTS_KEPT = 10_000
_RANK_EVENTS = {
    RankState.GONE: ("failure", "died"),
    RankState.EXPIRED: ("failure", "fell silent"),
    RankState.LIVE: ("recovery", "came back"),
}


class EventLog:
    """The latest events. Numbers go on rising after a restart that is given the `earlier` ones."""

    def __init__(self, clock: Callable[[], float], earlier: Iterable[Event] = ()) -> None:
        self._clock = clock
        self._events = deque(earlier, maxlen=EVENTS_KEPT)

    @property
    def latest(self) -> int:
        return self._events[-1].number if self._events else 0

    def add(
        self,
        kind: str,
        message: str,
        *,
        job: str | None = None,
        victim: str | None = None,
        switch: str | None = None,
    ) -> None:
        event = Event(self.latest + 1, self._clock(), kind, message, job, victim, switch)
        self._events.append(event)

    def after(self, number: int) -> list[Event]:
        count = min(self.latest - number, len(self._events))
        return [self._events[index] for index in range(-count, 0)]


@dataclass
class _Seen:
    forest: Forest
    in_switches: bool
    ranks: dict[int, RankState]


class EventDetector:
    """Remembers how jobs, switches and links were last seen, and logs what has changed."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._jobs: dict[ManagedJob, _Seen] = {}
        self._problems: dict[str, dict[str, str]] = {}

    def adopt(self, job: ManagedJob, why_on_hosts: str) -> None:
        """Takes a running job as already known."""
        ranks = {rank: member.state for rank, member in job.members.items()}
        self._jobs[job] = _Seen(job.placed.forest, not why_on_hosts, ranks)

    def notice_job(self, job: ManagedJob, why_on_hosts: str) -> None:
        if job.layout is None or job.state is JobState.INSTALLING:
            return
        seen = self._jobs.get(job)
        summers = "on the servers" if job.is_routed else "in the switches"
        where = f"on the hosts: {why_on_hosts}" if why_on_hosts else summers
        switches = ", ".join(job.layout.forest.switches)
        if seen is not None:
            self._notice_ranks(job, seen.ranks)
        if job.state is JobState.FINISHED:
            if self._jobs.pop(job, None):
                how = (
                    f"was given up, with {name_ranks(job.silent)} silent" if job.silent else "ended"
                )
                self._log.add("departure", f"{job.name} {how}", job=job.name)
            return
        if seen is None and job.is_routed:
            hosts = len({host.name for host in job.layout.hosts})
            message = f"{job.name} started with {job.terms.size} ranks on {hosts} host"
            self._log.add("admission", message + "s" * (hosts > 1), job=job.name)
        elif seen is None:
            message = f"{job.name} started with {job.terms.size} ranks on {switches}; sums {where}"
            self._log.add("admission", message, job=job.name, switch=job.layout.root)
        elif seen.forest != job.layout.forest and not job.is_routed:
            before = ", ".join(seen.forest.switches)
            how = f"from {before} to" if before != switches else "to other links between"
            message = f"{job.name} moved {how} {switches}"
            self._log.add("move", message, job=job.name, switch=job.layout.root)
        elif seen.in_switches == bool(why_on_hosts):
            self._log.add("move", f"{job.name} now sums {where}", job=job.name)
        self.adopt(job, why_on_hosts)

    def notice_problems(self, part: str, problems: Mapping[str, str]) -> None:
        """`problems` says, for each switch or each link that has one now, what is wrong."""
        before = self._problems.get(part, {})
        self._problems[part] = dict(problems)
        for name in sorted(problems.keys() ^ before.keys()):
            switch = name if part == "switch" else None
            if name in problems:
                self._log.add("failure", f"{part} {name} is {problems[name]}", switch=switch)
            else:
                self._log.add("recovery", f"{part} {name} works again", switch=switch)

    def forget_all_but(self, part: str, names: Container[str]) -> None:
        self._problems[part] = {n: p for n, p in self._problems.get(part, {}).items() if n in names}

    def _notice_ranks(self, job: ManagedJob, before: Mapping[int, RankState]) -> None:
        changed = [rank for rank in sorted(before) if job.members[rank].state is not before[rank]]
        for state, (kind, what) in _RANK_EVENTS.items():
            if ranks := [rank for rank in changed if job.members[rank].state is state]:
                self._log.add(kind, f"{name_ranks(ranks)} of {job.name} {what}", job=job.name)
