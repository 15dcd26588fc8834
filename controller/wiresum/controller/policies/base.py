"""What a policy is told, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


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
    share: What it has had on this switch until now; None if it is new here.
    link_priority: Its priority for links, where an automatic one favours only a near end.
        None if that equals `priority`.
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
    share: "Share | None" = None
    link_priority: int | None = None


@dataclass(frozen=True)
class Share:
    """A policy's answer for one job, which the switch enforces.

    priority: When the pool is full, a job with a larger one evicts a job with a smaller.
    guarantee: The slots that nobody evicts, and that the job may take from anybody.
    quota: The most slots that it may hold; None for the whole pool. The job's own cap also applies.
    link_priority: A job with a larger one gets a busy link out of the switch, and the others get
        what it leaves. None stands for `priority`, or for 0 in a policy that does not evict.

    Each is an integer from 0 to 2**32 - 1.
    """

    priority: int = 0
    guarantee: int = 0
    quota: int | None = None
    link_priority: int | None = None


class Pool(NamedTuple):
    """One switch's slots, and the jobs that have sums to make there, oldest first."""

    slots: int
    jobs: Sequence[Demand]


class Policy(ABC):
    """Divides each switch's slots. Subclass it and write `divide`.

    The controller makes one instance, with no arguments. Set `evicts` to False if a job should
    never lose a slot that has gone stale, or its tickets to a job of higher priority. Set
    `sums_above_racks` to False if a switch that has no hosts should only forward.
    """

    evicts = True
    sums_above_racks = True

    def choose_window(self, wanted: int, pools: Sequence[Pool]) -> int:
        """The window that a new job keeps for life: a power of two, up to `wanted`.

        `pools` has the slots and the other jobs of each switch that would sum for it.
        """
        return wanted

    @abstractmethod
    def divide(self, slots: int, jobs: Sequence[Demand]) -> Sequence[Share]:
        """A share of one switch's `slots` for each of `jobs`, which come oldest first.

        It is called when the switch's jobs change, and every two seconds. If it raises or gives
        a bad answer, the controller reports that as an event, and slots go to whoever comes first.
        """
