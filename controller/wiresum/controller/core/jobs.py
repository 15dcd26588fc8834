"""A job and its members, as plain data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from wiresum.common.wording import some_of
from wiresum.controller.core.activity import Activity, Backlog, automatic_priority
from wiresum.controller.core.domains import Domains, by_rank
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.pressure import Pressure
from wiresum.controller.placement.trees import Forest
from wiresum.controller.policies import Share
from wiresum.controller.topology import Host
from wiresum.rpc.limits import AUTO, MAX_PRIORITY, PROTOCOL, Priority

LEASE_SECONDS = 30.0
# A machine that loses power closes no connection, so a silent rank is given up after this long.
LONGEST_SILENCE_SECONDS = 600.0
# A longer wait between two checks means that the controller was stopped, and heard nobody.
_LONGEST_CHECK_SECONDS = 4.0
# Ranks report their activity a period late, so a few idle jobs are watched all the same.
_IDLE_JOBS_WATCHED = 8
IDLE_RENEWAL_SECONDS = 8.0  # For the jobs that are not watched.
_JOBS_NAMED = 8


@dataclass(frozen=True)
class Terms:
    """What all the ranks of a job must agree on."""

    size: int
    priority: Priority = 0
    quota: int | None = None
    window: int | None = None
    guarantee: int = 0


class RankState(StrEnum):
    LIVE = "live"
    EXPIRED = "expired"  # Silent, but perhaps only stopped: it keeps its place.
    LEFT = "left"
    GONE = "gone"


class JobState(StrEnum):
    FORMING = "forming"
    INSTALLING = "installing"
    RUNNING = "running"
    FINISHED = "finished"


@dataclass
class Member:
    """One rank of a job, and its lease."""

    host: Host | None  # None until the controller picks one
    udp_port: int
    renewed: float
    state: RankState = RankState.LIVE
    key_digest: str = ""  # of the secret with which the rank renews and leaves
    connected: bool = True  # False for a restored rank, until it resumes
    machine: bytes = b""  # the same for ranks on its host with which it can share memory
    peer: Peer | None = None  # on a routed network
    site: int | None = None  # there, once the job's paths are known
    activity: Activity = field(default_factory=Activity)
    silence: float = 0.0  # seconds since `renewed`, less those for which the controller was stopped
    _checked: float = -math.inf

    def renew(self, now: float) -> None:
        self.renewed, self.silence = now, 0.0

    def check_lease(self, now: float) -> None:
        passed = max(0, now - max(self.renewed, self._checked))
        self.silence += min(passed, _LONGEST_CHECK_SECONDS)
        self._checked = now
        if self.state is RankState.LIVE and self.silence > LEASE_SECONDS:
            self.state = RankState.EXPIRED

    @property
    def keeps_job_alive(self) -> bool:
        if self.state is RankState.EXPIRED:
            return self.connected and self.silence < LONGEST_SILENCE_SECONDS
        return self.state is RankState.LIVE

    @property
    def is_attending(self) -> bool:
        return self.state is RankState.LIVE and self.connected

    @property
    def present(self) -> bool:
        return self.state in (RankState.LIVE, RankState.EXPIRED)


@dataclass(frozen=True)
class Layout:
    """Where a complete job runs."""

    hosts: tuple[Host, ...]  # by rank
    domain_hosts: tuple[Host, ...]
    forest: Forest  # Its leaves are domains.
    window: int
    first_tickets: dict[str, int]  # where its range starts, on each switch that sums for it
    switches: frozenset[str]  # the trees, and the routes of its rank-to-rank packets
    detour: bool = False  # placed while a link was faulty

    @property
    def root(self) -> str | None:
        return next(iter(self.forest.roots), None)


@dataclass(frozen=True)
class Forecast:
    """What the ranks were told about one collective, root and size."""

    seconds: Mapping[str, float]  # by algorithm
    forces_plan: bool
    problem: str  # why there is no plan


@dataclass(eq=False)
class ManagedJob:
    """The controller's record of a job, from the first rank's join until the last has gone."""

    name: str
    terms: Terms
    job_id: int
    epoch: int
    created: float
    state: JobState = JobState.FORMING
    members: dict[int, Member] = field(default_factory=dict)
    protocol: int = PROTOCOL
    domain_ranks: Domains = ()  # empty until all have joined
    domains: bytes = b""  # each rank's number in `domain_ranks`
    layout: Layout | None = None
    ended: float | None = None
    refusal: str = ""  # why it was not admitted
    # What each switch had counted for the job when last read.
    counters: dict[str, dict[str, int]] = field(default_factory=dict)
    pressure: dict[str, Pressure] = field(default_factory=dict)  # by switch
    shares: dict[str, Share] = field(default_factory=dict)  # by switch
    override: Priority | None = None  # the operator's, in place of the priority in its terms
    cap: int = MAX_PRIORITY  # the highest priority that its own terms can give it
    automatic: int = automatic_priority(None, None)
    backlog: Backlog = field(default_factory=Backlog)
    lifted: int = 0  # the priority to which aging has raised it
    lifted_on_links: bool = False  # whether that was for lack of links, and not of slots
    starving_since: float | None = None
    forecasts: dict[tuple[str, int, int], Forecast] = field(default_factory=dict)

    @property
    def placed(self) -> Layout:
        """The layout of a job that is known to have one."""
        assert self.layout is not None
        return self.layout

    @property
    def hosts(self) -> tuple[Host, ...]:
        """By rank. A rank that has no host yet is left out."""
        return tuple(member.host for _, member in sorted(self.members.items()) if member.host)

    @property
    def peers(self) -> list[Peer]:
        """By rank. Empty on a cabled fabric."""
        return [member.peer for _, member in sorted(self.members.items()) if member.peer]

    @property
    def is_routed(self) -> bool:
        return next((member.peer is not None for member in self.members.values()), False)

    @property
    def sites(self) -> bytes:
        """The site of each domain. Empty on a cabled fabric, and until the paths are known."""
        sites = (self.members[first].site for first, *_ in self.domain_ranks)
        return bytes(site for site in sites if site is not None)

    def set_domains(self, domains: Domains) -> None:
        self.domain_ranks, self.domains = domains, by_rank(domains)

    @property
    def domain_hosts(self) -> tuple[Host, ...]:
        hosts = self.hosts
        return tuple(hosts[ranks[0]] for ranks in self.domain_ranks)

    def local_ports(self, rank: int) -> list[int]:
        """The UDP ports of the ranks in this rank's domain."""
        return [self.members[other].udp_port for other in self.domain_ranks[self.domains[rank]]]

    @property
    def stays_in_memory(self) -> bool:
        """Whether it has several ranks, which all share memory."""
        return len(self.domain_ranks) == 1 < self.terms.size

    @property
    def sums(self) -> bool:
        """Whether the job wants switches to sum for it."""
        return self.terms.quota != 0 and len(self.domain_ranks) > 1

    @property
    def priority(self) -> int:
        """The priority in effect."""
        return self._in_effect(self.automatic)

    @property
    def link_priority(self) -> int:
        """The same for links, where an automatic one depends only on the remaining time."""
        return self._in_effect(automatic_priority(None, self.backlog.seconds))

    def _in_effect(self, automatic: int) -> int:
        chosen = self._chosen_priority
        wanted = automatic if chosen == AUTO else chosen
        return max(min(wanted, self.cap) if self.override is None else wanted, self.lifted)

    @property
    def is_automatic(self) -> bool:
        return self._chosen_priority == AUTO

    @property
    def _chosen_priority(self) -> Priority:
        return self.terms.priority if self.override is None else self.override

    @property
    def ratio(self) -> float | None:
        """Communication time over computation time.

        The least among the ranks counts, since the slowest rank's includes the least waiting.
        """
        ratios = [member.activity.ratio for member in self.members.values()]
        return min((ratio for ratio in ratios if ratio is not None), default=None)

    @property
    def remaining(self) -> float | None:
        reports = [member.activity.report for member in self.members.values()]
        return max((r.remaining for r in reports if r and r.remaining is not None), default=None)

    def merges_on(self, switch: str) -> bool:
        """Whether the job has tickets on the switch, and more than one domain to sum there."""
        if self.layout is None or switch not in self.layout.first_tickets:
            return False
        return switch in self.layout.forest.shared_switches

    @property
    def absent(self) -> list[int]:
        return [rank for rank in range(self.terms.size) if rank not in self.members]

    @property
    def lost(self) -> list[int]:
        """The ranks that ended without leaving."""
        return self._ranks_that_are(RankState.GONE)

    @property
    def silent(self) -> list[int]:
        """The ranks whose lease has run out."""
        return self._ranks_that_are(RankState.EXPIRED)

    def _ranks_that_are(self, state: RankState) -> list[int]:
        return sorted(rank for rank, member in self.members.items() if member.state is state)


def protocol_problem(protocol: int) -> str:
    """Why a job of this version of the protocol cannot go on; empty if it can."""
    if protocol == PROTOCOL:
        return ""
    return (
        f"its ranks speak protocol {protocol}, but the switches now speak protocol {PROTOCOL}: "
        "start it again with the controller's version of wiresum"
    )


def name_choices(jobs: Iterable[ManagedJob]) -> str:
    """The end of a message about an unknown job: the first of the names that would have done."""
    names = list(dict.fromkeys(job.name for job in jobs))
    if not names:
        return ": there is none at all"
    return f": the jobs are {some_of(map(repr, names), _JOBS_NAMED)}"


def occupied_hosts(jobs: Iterable[ManagedJob]) -> list[tuple[str, ManagedJob]]:
    """The host's name and the job of each rank that is present."""
    return [(m.host.name, j) for j in jobs for m in j.members.values() if m.host and m.present]


def watched(jobs: Iterable[ManagedJob]) -> list[ManagedJob]:
    """The jobs worth measuring, aging or moving: all that communicate, and the first idle ones.

    This keeps a thousand idle subgroups from taking the controller's time.
    """
    chosen, idle = [], 0
    for job in jobs:
        is_idle = all(member.activity.is_idle for member in job.members.values())
        idle += is_idle
        if not is_idle or idle <= _IDLE_JOBS_WATCHED:
            chosen.append(job)
    return chosen
