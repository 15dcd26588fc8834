"""The policies that come with wiresum."""

from collections.abc import Sequence

from wiresum.controller.policies.base import Demand, Policy, Share


class Static(Policy):
    """Equal parts, which stay empty while their jobs compute."""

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
    """Anybody may use a free slot, and a full pool yields in priority order.

    A packet tries only one slot for eviction, so it may miss although it outranks others. Jobs
    below one that keeps missing are therefore held to the room that it leaves. That idles
    some slots, which only a priority that somebody chose is worth.
    """

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        shares, unpromised, room = {}, slots, slots
        for priority in sorted({job.priority for job in jobs}, reverse=True):
            equals = {place: job for place, job in enumerate(jobs) if job.priority == priority}
            for place, job in equals.items():
                guarantee = min(job.guarantee, unpromised)
                unpromised -= guarantee
                quota = None if room == slots else max(guarantee, room // len(equals))
                shares[place] = Share(priority, guarantee, quota)
            room = max(0, room - sum(job.need for job in equals.values() if not job.automatic))
        return [shares[place] for place in range(len(jobs))]
