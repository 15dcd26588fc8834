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
    """Anybody may use a free slot, and a full pool yields in priority order."""

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        shares = {}
        for place, job in sorted(enumerate(jobs), key=lambda item: -item[1].priority):
            shares[place] = Share(job.priority, guarantee=min(job.guarantee, slots))
            slots -= shares[place].guarantee
        return [shares[place] for place in range(len(jobs))]
