"""The policies that come with wiresum."""

from collections.abc import Sequence

from wiresum.controller.policies.base import Demand, Policy, Share


class Static(Policy):
    """Gives each job an equal quota, whose slots stay empty while that job computes."""

    evicts = False

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        each, spare = divmod(slots, len(jobs))
        return [Share(quota=each + (place < spare)) for place in range(len(jobs))]


class FirstComeFirstServed(Policy):
    """A free slot goes to whichever packet comes first, and its chunk keeps it to the end."""

    evicts = False

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        return [Share() for _ in jobs]


class Preemptive(Policy):
    """Any job may use a free slot, and in a full pool a higher priority evicts a lower.

    A packet tries only one slot for eviction, so it may miss although its job outranks others.
    While a job keeps missing, lower jobs therefore get quotas that leave it room. Since that idles
    some slots, it is done only for priorities that a person chose, and not for automatic ones.
    """

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        shares, unpromised, room = {}, slots, slots
        for priority in sorted({job.priority for job in jobs}, reverse=True):
            equals = {place: job for place, job in enumerate(jobs) if job.priority == priority}
            for place, job in equals.items():
                guarantee = min(job.guarantee, unpromised)
                unpromised -= guarantee
                quota = None if room == slots else max(guarantee, room // len(equals))
                shares[place] = Share(priority, guarantee, quota, job.link_priority)
            room = max(0, room - sum(job.need for job in equals.values() if not job.automatic))
        return [shares[place] for place in range(len(jobs))]
