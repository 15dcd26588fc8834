"""A job and its members, as plain data."""

from dataclasses import dataclass, field
from enum import StrEnum

from wiresum.controller.placement.trees import Forest
from wiresum.controller.topology import Host


@dataclass(frozen=True)
class Terms:
    """What all the ranks of a job must agree on."""

    size: int
    priority: int = 0
    quota: int | None = None
    window: int | None = None


class RankState(StrEnum):
    LIVE = "live"
    EXPIRED = "expired"  # Silent, but perhaps only starved: it keeps its place.
    LEFT = "left"
    GONE = "gone"


class JobState(StrEnum):
    FORMING = "forming"
    INSTALLING = "installing"
    RUNNING = "running"
    FINISHED = "finished"


@dataclass
class Member:
    host: Host | None  # None until the controller picks one
    udp_port: int
    renewed: float
    state: RankState = RankState.LIVE
    key_digest: str = ""  # of the secret with which the rank renews and leaves
    confirmed: bool = True  # False while only the state file says that the process exists

    @property
    def present(self) -> bool:
        return self.state in (RankState.LIVE, RankState.EXPIRED)


@dataclass(frozen=True)
class Layout:
    """Where a complete job runs."""

    hosts: tuple[Host, ...]  # by rank
    forest: Forest
    window: int
    first_tickets: dict[str, int]  # on the switches that aggregate the job
    switches: frozenset[str]  # the trees, and the routes of its rank-to-rank packets
    detour: bool = False  # placed while a link was faulty

    @property
    def root(self) -> str:
        return self.forest.roots[0]


@dataclass(eq=False)
class Job:
    name: str
    terms: Terms
    job_id: int
    epoch: int
    created: float
    state: JobState = JobState.FORMING
    members: dict[int, Member] = field(default_factory=dict)
    layout: Layout | None = None
    ended: float | None = None
    # What each switch had counted for the job when last read.
    counters: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def absent(self) -> list[int]:
        return [rank for rank in range(self.terms.size) if rank not in self.members]

    @property
    def lost(self) -> list[int]:
        states = (RankState.EXPIRED, RankState.GONE)
        return sorted(rank for rank, member in self.members.items() if member.state in states)
