"""How hard a job presses on one switch's pool and links, from that switch's counters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

# The switch's events that count a request for a slot, and those that count one made in vain.
REQUESTS = ("taken", "evictions_made", "bypassed")
MISSES = ("bypassed", "evictions_suffered")

_TOLERATED_MISSES = 0.03  # of its requests
_FIRST_NEED = 16
_GROWTH = 1.5
_CALM_DECAY = 15 / 16
_IDLE_DECAY = 1 / 2


@dataclass(frozen=True)
class Pressure:
    """How often a job needed a slot in the last period, and how often in vain.

    `marks` counts its packets that met a queue, and `yields` those that met a higher priority's.
    """

    requests: int = 0
    misses: int = 0
    need: int = 0
    marks: int = 0
    yields: int = 0
    totals: tuple[int, ...] = (0, 0, 0, 0)

    def after(self, counters: Mapping[str, int], slots: int) -> "Pressure":
        totals = (
            sum(counters[event] for event in REQUESTS),
            sum(counters[event] for event in MISSES),
            counters["marked"],
            counters["yielded"],
        )
        changes = (max(0, new - old) for new, old in zip(totals, self.totals, strict=True))
        requests, misses, marks, yields = changes
        if misses > _TOLERATED_MISSES * requests:
            need = max(self.need * _GROWTH, _FIRST_NEED)
        else:
            need = self.need * (_CALM_DECAY if requests else _IDLE_DECAY)
        return Pressure(requests, misses, min(int(need), slots), marks, yields, totals)


def mostly_yields(pressures: Collection[Pressure]) -> bool:
    """Whether most of a job's chunks yield at some switch. One such link holds back the whole job.

    A switch that only forwards counts no requests, so there the busiest one's stand for them.
    """
    most = max((each.requests for each in pressures), default=0)
    return any(2 * each.yields > (each.requests or most) for each in pressures)
