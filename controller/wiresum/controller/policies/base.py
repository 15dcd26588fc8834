"""What a policy is told, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """What a policy is told about one job that has sums to make on the switch.

    name: The job's name.
    size: Its number of ranks.
    window: The most chunks that a rank may have in flight.
    priority: As given or as measured, and raised by aging if the job is starving.
    automatic: Whether the priority is measured, as with `priority="auto"`.
    guarantee: The slots that the job asked to be guaranteed.
    ratio: Its time in communication over its time in computation; None until measured.
    remaining: The seconds that it expects to run, if it has said.
    requests: How often it needed a slot on this switch in the last period.
    misses: How often it found none then, or was evicted.
    need: The slots to keep clear for it. This grows while it misses, and then decays.
    """

    name: str
    size: int
    window: int
    priority: int
    automatic: bool
    guarantee: int
    ratio: float | None
    remaining: float | None
    requests: int
    misses: int
    need: int


@dataclass(frozen=True)
class Share:
    """A policy's answer for one job, which the switch enforces.

    priority: When the pool is full, a job with a larger one evicts a job with a smaller.
    guarantee: The slots that nobody evicts, and that the job may take from anybody.
    quota: The most slots that it may hold; None for the whole pool. The job's own cap also applies.

    Each is an integer from 0 to 2**32 - 1.
    """

    priority: int = 0
    guarantee: int = 0
    quota: int | None = None


class Policy(ABC):
    """Divides each switch's slots. Subclass it and write `divide`.

    The controller makes one instance, with no arguments. Set `evicts` to False if a job should
    never lose a slot that has gone stale, or its tickets to a job of higher priority.
    """

    evicts = True

    @abstractmethod
    def divide(self, slots: int, jobs: Sequence[Demand]) -> Sequence[Share]:
        """A share of one switch's `slots` for each of `jobs`, which come oldest first.

        It is called when the switch's jobs change, and every two seconds. If it raises or gives
        a bad answer, the controller reports that as an event, and slots go to whoever comes first.
        """
