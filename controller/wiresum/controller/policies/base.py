"""What a policy is told, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """A job that has sums to make on the switch in question."""

    name: str
    size: int
    window: int
    priority: int  # as given or as measured, and with aging
    automatic: bool  # whether it is measured
    guarantee: int  # what the job asked for
    ratio: float | None  # of communication to computation, once it is measured
    remaining: float | None  # seconds, if the job says so
    requests: int  # how often it needed a slot on this switch in the last period
    misses: int  # how often it found none, or was evicted
    need: int  # the slots to keep clear for it: this grows while it misses, and then decays


@dataclass(frozen=True)
class Share:
    """What the switch enforces for a job. Its own cap, if it has one, also bounds `quota`."""

    priority: int = 0  # a larger one evicts a smaller
    guarantee: int = 0  # slots that nobody evicts, and that it may take from anybody
    quota: int | None = None  # the most slots that it may hold; None for the whole pool


class Policy(ABC):
    """Divides each switch's slots. The controller makes one instance, with no arguments."""

    evicts = True
    """Whether a job may lose a slot that has gone stale, or its tickets to a higher priority."""

    @abstractmethod
    def divide(self, slots: int, jobs: Sequence[Demand]) -> Sequence[Share]:
        """A share of one switch's `slots` for each of `jobs`, which come oldest first."""
