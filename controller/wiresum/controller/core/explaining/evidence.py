"""What was seen of a job, as plain data. None stands for what is not known.

Rates are bits of whole frames a second, averaged over all the time that the job was watched.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class RankEvidence:
    """Its figures are shares of its time."""

    rank: int
    host: str
    absence: str = ""  # Why it gave no figures, as in "has died".
    calling: float = 0.0
    moving: float | None = None  # Calling, after all ranks had made the call.
    running: float | None = None
    stalled: float | None = None  # Waiting for a processor.


@dataclass(frozen=True)
class LinkEvidence:
    """One direction of a link."""

    source: str
    target: str
    rate: float | None  # As the topology states it.
    host: str = ""  # If it is a host's link.
    own: float = 0.0
    rivals: Mapping[str, float] = field(default_factory=dict)  # By job.
    foreign: float = 0.0  # Of no job.
    loss: float | None = None
    queued: float | None = None  # How often the host's interface had a queue as data moved.
    lag: float = 0.0  # The seconds that sums waited in a switch for this link's data.
    beyond: frozenset[str] = frozenset()  # The hosts to which it carries results.

    @property
    def total(self) -> float:
        return self.own + sum(self.rivals.values()) + self.foreign

    @property
    def name(self) -> str:
        return f"{self.source} > {self.target}"

    @property
    def cable_name(self) -> str:
        return f"{self.source} - {self.target}"

    @property
    def cable(self) -> frozenset[str]:
        return frozenset((self.source, self.target))


@dataclass(frozen=True)
class SlotEvidence:
    """Of the switch where the job fared worst."""

    switch: str
    pool: int
    quota: int
    missed: float  # The share of its requests for a slot that were in vain.
    holders: Mapping[str, float] = field(default_factory=dict)  # Slots held or reserved, by job.
    own_quota: bool = False  # Whether the job itself asked for its quota.


@dataclass(frozen=True)
class Evidence:
    job: str
    seconds: float
    ranks: tuple[RankEvidence, ...]
    links: tuple[LinkEvidence, ...] = ()
    slots: SlotEvidence | None = None
    calls: float | None = None  # Each second.
    call_bytes: float | None = None  # What a host sends or receives in one.
    round_trip: float | None = None
    # On a routed network, the seconds for which pings queued, there and back, by pair of hosts.
    delays: Mapping[frozenset[str], float] = field(default_factory=dict)
    repaired: float = 0.0  # The share of its chunks, on the rank with most.
    priorities: Mapping[str, int] = field(default_factory=dict)  # Its own and its neighbours'.
    is_routed: bool = False
    unread: tuple[str, ...] = ()  # Switches that did not answer.

    @cached_property
    def calling(self) -> float:
        """The share of the time that calls took, without the wait for the latest rank."""
        return min(rank.calling for rank in self.ranks)

    @cached_property
    def moving(self) -> float:
        """The share of the time in which data moved, to or from some rank."""
        shares = [rank.moving for rank in self.ranks if rank.moving is not None]
        return max(shares) if len(shares) == len(self.ranks) else self.calling

    def fill(self, link: LinkEvidence, rate: float | None = None) -> float:
        """How full the job, or else `rate`, would keep the link while the job's data moved."""
        rate = link.own if rate is None else rate
        return rate / link.rate / self.moving if link.rate and self.moving else 0.0

    @cached_property
    def fullest(self) -> LinkEvidence | None:
        """Of the links whose rate is known, the one that the job fills most."""
        return max((k for k in self.links if k.rate and k.own), key=self.fill, default=None)

    @cached_property
    def efficiency(self) -> float | None:
        """The speed at which its data moved, over the most that the links' rates allow."""
        return min(1.0, self.fill(self.fullest)) if self.fullest and self.moving else None
