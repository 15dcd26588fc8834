"""How two published systems share a switch, for comparisons.

Both run on wiresum's own pipeline and transport. docs/scheduling.md lists where they differ from
the originals.
"""

from collections.abc import Sequence

from wiresum.controller.policies.base import Demand, Policy, Pool, Share
from wiresum.controller.policies.builtin import FirstComeFirstServed

# SwitchML keeps each result until the next sum at its position is complete, to answer repeats.
_COPIES = 2


class Atp(FirstComeFirstServed):
    """ATP's best effort: a slot goes to whoever comes first, and only the racks' switches sum."""

    sums_above_racks = False


class SwitchMl(Policy):
    """SwitchML's fixed pools: a job keeps two slots for each position of its window until it ends.

    So it never misses. A job for which no pool is left sums on the hosts.
    """

    evicts = False
    # A smaller window than this would be slower than summing on the hosts, on most links.
    least_window = 16
    largest_window = 128

    def choose_window(self, wanted: int, pools: Sequence[Pool]) -> int:
        free = [
            slots - _COPIES * sum(share.quota or 0 for share in self.divide(slots, jobs))
            for slots, jobs in pools
        ]
        room = min(wanted, self.largest_window, min(free, default=0) // _COPIES)
        return 1 << (room.bit_length() - 1) if room >= min(wanted, self.least_window) else wanted

    def divide(self, slots: int, jobs: Sequence[Demand]) -> list[Share]:
        windows = [job.window if job.share and job.share.quota else 0 for job in jobs]
        free = slots - _COPIES * sum(windows)
        for place, job in enumerate(jobs):
            if not windows[place] and job.window <= min(self.largest_window, free // _COPIES):
                windows[place] = job.window
                free -= _COPIES * job.window
        return [Share(quota=window) for window in windows]
