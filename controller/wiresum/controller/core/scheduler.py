"""Decides, switch by switch, which jobs have tickets and what share of the slots each gets."""

import functools
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from wiresum.controller.core.activity import automatic_priority
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.core.memory import SwitchMemory
from wiresum.controller.core.pressure import Pressure, mostly_yields
from wiresum.controller.policies import Demand, Policy, Share
from wiresum.controller.policies.answers import AnswerError, checked_shares, checked_window
from wiresum.controller.policies.base import Pool
from wiresum.rpc.limits import MAX_PRIORITY

# A raised priority lasts about one tick, so aging costs the other jobs only a few percent.
AGING_SECONDS = 30.0
_NO_PRESSURE = Pressure()

Describe = Callable[[ManagedJob, str], Demand]
"""What a policy is told about a job on a switch."""


class Scheduler:
    """Applies a policy, and adds what all policies need: tickets, caps and aging."""

    def __init__(self, policy: Policy, memory: Mapping[str, SwitchMemory]) -> None:
        self.policy = policy
        self.problem = ""  # how the policy last failed
        self._memory = memory

    def schedule(
        self, switch: str, jobs: Sequence[ManagedJob], describe: Describe
    ) -> set[ManagedJob]:
        """Updates the tickets and shares of a switch's `jobs`. Returns those that changed."""
        changed = self._grant_tickets(switch, jobs)
        merging = _merging(jobs, switch)
        demands = [describe(job, switch) for job in merging]
        shares = dict(zip(merging, self._divide(switch, demands), strict=True))
        for job in jobs:
            share = shares.get(job) or self._unasked_share(job)
            if (cap := job.terms.quota) is not None and (share.quota is None or cap < share.quota):
                share = replace(share, quota=cap)
            if (old := job.shares.get(switch)) is not share and old != share:
                job.shares[switch] = share
                changed.add(job)
        return changed

    def choose_window(
        self, job: ManagedJob, wanted: int, others: Mapping[str, Iterable[ManagedJob]]
    ) -> int:
        """Asks the policy about a new job. `others` has the jobs of each switch that may sum it."""
        if type(self.policy).choose_window is Policy.choose_window:
            return wanted  # Describing every job on every switch would only slow admission.
        describe = describer()
        pools = [
            Pool(slots, [describe(other, switch) for other in _merging(jobs, switch)])
            for switch, jobs in others.items()
            if (slots := self._memory[switch].slots_after_admitting(wanted))
        ]
        try:
            return checked_window(self.policy.choose_window(wanted, pools), wanted, job.name)
        except Exception as error:
            self._report(error)
            return wanted

    def age(self, job: ManagedJob, rivals: Sequence[ManagedJob], now: float) -> None:
        """Raises a starving job above its next rival, every AGING_SECONDS, until it has a turn.

        A job starves if it lacks tickets, or if most of its chunks miss a slot or yield a link.
        """
        pressures = job.pressure.values()
        waits = any(self._waits(job, switch) for switch in job.shares)
        has_sent = any(each.requests or each.yields or each.marks for each in pressures)
        # Silence does not show that a job has stopped starving. But a turn on links may be silent
        # too, since no switch counts the messages that meet no queue.
        if rivals and not waits and not has_sent and not (job.lifted and job.lifted_on_links):
            return
        misses = sum(each.misses for each in pressures)
        lacks_slots = waits or 2 * misses > sum(each.requests for each in pressures)
        above = _reaching(job, rivals, attrgetter("priority")) if lacks_slots else []
        above += _reaching(job, rivals, _link_level) if mostly_yields(pressures) else []
        if not (self.policy.evicts and above):
            job.starving_since, job.lifted = None, 0
        elif job.starving_since is None:
            job.starving_since = now
        elif now - job.starving_since >= AGING_SECONDS:
            job.starving_since, job.lifted = now, min(min(above) + 1, MAX_PRIORITY)
            job.lifted_on_links = not lacks_slots

    def _unasked_share(self, job: ManagedJob) -> Share:
        """Where a job has no sums to make. Only a policy that evicts has it precede on links."""
        return _plain_share(job.priority, job.link_priority if self.policy.evicts else job.priority)

    def _waits(self, job: ManagedJob, switch: str) -> bool:
        """Whether the job wants tickets on the switch, and has none."""
        lacks_tickets = switch not in job.placed.first_tickets
        return lacks_tickets and job.sums and self._memory[switch].slots > 0

    def _grant_tickets(self, switch: str, jobs: Sequence[ManagedJob]) -> set[ManagedJob]:
        """Gives tickets to the jobs that lack them, if need be at the cost of lower ones."""
        if not (waiting := [job for job in jobs if self._waits(job, switch)]):
            return set()
        changed, memory = set(), self._memory[switch]
        holders = [job for job in jobs if switch in job.placed.first_tickets]
        lowest = min((job.priority for job in holders), default=MAX_PRIORITY)
        for job in sorted(waiting, key=lambda job: (-job.priority, job.created)):
            window = job.placed.window
            may_evict = self.policy.evicts and (job.priority > lowest or job.terms.guarantee)
            if may_evict and not memory.has_room(window):
                victims = [other for other in holders if _yields_to(other, job, switch)]
                if victim := min(victims, key=lambda j: (j.priority, -j.created), default=None):
                    memory.release(_set_tickets(victim, switch, None))
                    changed.add(victim)
            if memory.has_room(window):
                _set_tickets(job, switch, memory.reserve(window))
                holders.append(job)
                changed.add(job)
        return changed

    def _divide(self, switch: str, demands: Sequence[Demand]) -> Sequence[Share]:
        """Asks the policy. If that fails, every job gets the default share."""
        slots = self._memory[switch].slots
        try:
            return checked_shares(self.policy.divide(slots, demands), demands) if demands else []
        except Exception as error:
            self._report(error)
            return [Share()] * len(demands)

    def _report(self, error: Exception) -> None:
        is_answer = isinstance(error, AnswerError)
        fault = str(error) if is_answer else f"failed{_place_of(error)}: {error!r}"
        self.problem = f"the policy {type(self.policy).__name__} {fault}"


def _reaching(
    job: ManagedJob, rivals: Sequence[ManagedJob], level: Callable[[ManagedJob], int]
) -> list[int]:
    """The rivals' levels that are at least the job's."""
    own = level(job)
    return [each for each in map(level, rivals) if each >= own]


def _link_level(job: ManagedJob) -> int:
    """Under a policy that gives no `link_priority`, links go by the priority for slots.

    Aging raises the job's own figure, so this is not its share's, which a policy may scale.
    """
    is_given = any(share.link_priority is not None for share in job.shares.values())
    return job.link_priority if is_given else job.priority


@functools.lru_cache
def _plain_share(priority: int, link_priority: int) -> Share:
    return Share(priority, link_priority=_unless_same(link_priority, priority))


def _unless_same(link_priority: int, priority: int) -> int | None:
    return None if link_priority == priority else link_priority


def measure(job: ManagedJob, memory: Mapping[str, SwitchMemory], now: float) -> None:
    """Takes in what the switches have counted and the ranks have reported since the last call."""
    job.pressure = {
        switch: job.pressure.get(switch, Pressure()).after(counters, memory[switch].slots)
        for switch, counters in job.counters.items()
        if switch in memory
    }
    rank_automatically(job, now)


def rank_automatically(job: ManagedJob, now: float) -> None:
    remaining = job.remaining
    job.automatic = automatic_priority(job.ratio, remaining)
    has_yielded = any(pressure.yields for pressure in job.pressure.values())
    job.backlog.take(remaining, has_yielded=has_yielded, now=now)


def _merging(jobs: Iterable[ManagedJob], switch: str) -> list[ManagedJob]:
    return sorted((job for job in jobs if job.merges_on(switch)), key=lambda job: job.created)


def describer() -> Describe:
    """Serves one pass over the switches, on most of which a job's demand is the same."""
    demand = functools.cache(_demand)
    return lambda job, s: demand(job, job.pressure.get(s, _NO_PRESSURE), job.shares.get(s))


def _demand(job: ManagedJob, pressure: Pressure, share: Share | None) -> Demand:
    return Demand(
        name=job.name,
        size=job.terms.size,
        window=job.placed.window,
        priority=job.priority,
        automatic=job.is_automatic,
        guarantee=job.terms.guarantee,
        ratio=job.ratio,
        remaining=job.remaining,
        requests=pressure.requests,
        misses=pressure.misses,
        need=pressure.need,
        share=share,
        link_priority=_unless_same(job.link_priority, job.priority),
    )


def _place_of(error: Exception) -> str:
    """Where the policy's own code raised, if it did."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return "" if frame.filename == __file__ else f" at {frame.filename}:{frame.lineno}"


def _yields_to(holder: ManagedJob, job: ManagedJob, switch: str) -> bool:
    return (
        switch in holder.placed.first_tickets
        and holder.placed.window >= job.placed.window
        and not holder.terms.guarantee
        and (holder.priority < job.priority or job.terms.guarantee > 0)
    )


def _set_tickets(job: ManagedJob, switch: str, first: int | None) -> int:
    """Returns the first of the tickets that the job had there before, if it had any."""
    first_tickets = dict(job.placed.first_tickets)
    before = first_tickets.pop(switch, -1)
    if first is not None:
        first_tickets[switch] = first
    job.layout = replace(job.placed, first_tickets=first_tickets)
    return before
