"""How a job spends its time, from what its ranks report, and the priority that this earns."""

import math
from dataclasses import dataclass

from wiresum.rpc import controller_pb2 as pb

LOWEST_AUTOMATIC, HIGHEST_AUTOMATIC = 1, 99
_STEPS_PER_DOUBLING = 2
_ASSUMED_REMAINING_SECONDS = 3600.0
# Communication may overlap all of a job's computation, which then cannot be seen.
_LEAST_SHARE = 0.05
_DECAY = 0.8  # Each report multiplies the weight of the earlier ones by this.
_IDLE_AFTER_SECONDS = 6.0
_MOST_DRIFT = 1e-4  # Of one machine's clock from another's.
_LONGEST_GRACE_SECONDS = 600.0


@dataclass(frozen=True)
class RankReport:
    """What a rank sends with its lease. Times are seconds, and totals since it was admitted."""

    elapsed: float = 0.0
    communicating: float = 0.0
    remaining: float | None = None
    on_ring: bool = False


@dataclass
class Activity:
    """How much of its time one rank has lately spent in collectives, as a moving average."""

    report: RankReport | None = None
    vitals: pb.Vitals | None = None
    clock_offset: float = math.inf  # From the rank's clock to seconds since 1970.
    _elapsed: float = 0.0
    _communicating: float = 0.0
    _active_at: float = -math.inf

    def take(self, report: RankReport) -> None:
        last, self.report = self.report or RankReport(), report
        if report.communicating > last.communicating:
            self._active_at = report.elapsed
        if report.elapsed > last.elapsed:
            self._elapsed = self._elapsed * _DECAY + report.elapsed - last.elapsed
            self._communicating *= _DECAY
            self._communicating += report.communicating - last.communicating

    def take_vitals(self, vitals: pb.Vitals | None, wall_clock: float) -> None:
        """The report that was least delayed gives the best offset. None forgets the last ones."""
        if vitals is not None:
            drift = _MOST_DRIFT * abs(vitals.clock - self.vitals.clock) if self.vitals else 0
            self.clock_offset = min(self.clock_offset + drift, wall_clock - vitals.clock)
        self.vitals = vitals

    @property
    def is_idle(self) -> bool:
        """Whether the rank reports that it has been in no collective for some seconds."""
        return (
            self.report is not None and self.report.elapsed > self._active_at + _IDLE_AFTER_SECONDS
        )

    @property
    def share(self) -> float | None:
        """The part of its recent time that the rank spent in collectives."""
        return self._communicating / self._elapsed if self._elapsed else None

    @property
    def ratio(self) -> float | None:
        """Recent communication time over computation time. None until it has communicated."""
        if self.report is None or not self.report.communicating or self.share is None:
            return None
        share = min(max(self.share, _LEAST_SHARE), 1 - _LEAST_SHARE)
        return share / (1 - share)


@dataclass
class Backlog:
    """A job's remaining time, less what waiting for links has added to its own estimate.

    A job that yields a link seems to have longer to go, which would keep it yielding. So once it
    has yielded the figure may only fall, until the job has had twice that time to itself.
    """

    seconds: float | None = None
    _frozen_until: float = -math.inf

    def take(self, remaining: float | None, *, has_yielded: bool, now: float) -> None:
        if remaining is None or self.seconds is None:
            self.seconds = remaining
            return
        if has_yielded:
            self._frozen_until = now + min(2 * self.seconds, _LONGEST_GRACE_SECONDS)
        self.seconds = min(self.seconds, remaining) if now <= self._frozen_until else remaining


def automatic_priority(ratio: float | None, remaining: float | None) -> int:
    """Grows with the ratio, and as the end nears. Coarse steps keep table writes rare."""
    seconds = _ASSUMED_REMAINING_SECONDS if remaining is None else max(remaining, 1e-9)
    middle = (LOWEST_AUTOMATIC + HIGHEST_AUTOMATIC) / 2
    score = round(middle + _STEPS_PER_DOUBLING * (math.log2(ratio or 1) - math.log2(seconds)))
    return min(max(score, LOWEST_AUTOMATIC), HIGHEST_AUTOMATIC)
