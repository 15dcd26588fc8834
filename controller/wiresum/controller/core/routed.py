"""The control plane of a routed network, whose hosts and servers are learned as they join.

A job needs no switch, so it may `start` as soon as it is complete. Its ranks then `report_paths`,
from which it gets its sites. Each server takes these steps with each job that wants one:

1. It is offered the job under a fresh key, which `take_notices` says to pass on to it.
2. Every domain reports that it reaches the server, which gets the nearest site and its entries.
3. The caller writes those, and says so with `set_programmed`. `routes` now gives the site.

Call `review` every REVIEW_SECONDS while `is_waiting`, besides all that `base` describes.
"""

import math
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from typing import NamedTuple

from wiresum import ControllerError, InputError, p4
from wiresum.common.failures import name_ranks
from wiresum.controller.core import peers, tables
from wiresum.controller.core.base import Plane
from wiresum.controller.core.entries import Entry
from wiresum.controller.core.jobs import Layout, ManagedJob, Member, Terms
from wiresum.controller.core.memory import SwitchMemory
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.sites import form_sites, nearest_site, renumbered
from wiresum.controller.core.snapshots import SavedJob
from wiresum.controller.placement.trees import Forest, Node, ServerForest
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.topology import Host, Switch

MAX_SERVERS = 64
SERVER_KIND = "server"
SERVER_PORT = 1
REVIEW_SECONDS = 0.25
REPORT_SECONDS = 20.0  # For ranks to report their paths.
# A server that was not reached is offered again, after a wait that doubles from one to the other.
FIRST_OFFER_SECONDS, LONGEST_OFFER_SECONDS = 5.0, 60.0
# A new job's sites, for which `init` waits, are held back this long while its servers get ready.
SERVERS_AWAITED_SECONDS = 1.0
_KEY_BYTES = 16
_SERVICE_IP = IPv4Address("10.0.0.1")
# A server's P4 program sees every rank behind its one port, at the address of its gateway.
_GATEWAY = Host(
    name="", ip=IPv4Address("10.0.0.2"), mac="02:00:00:00:00:02", switch="", port=SERVER_PORT
)


@dataclass(eq=False)
class Server:
    """One life of a summing server."""

    switch: Switch
    number: int
    peer: Peer
    is_open: bool = False  # to jobs

    @property
    def name(self) -> str:
        return self.switch.name


class ServerRoute(NamedTuple):
    number: int
    peer: Peer
    key: bytes
    site: int | None


class Routes(NamedTuple):
    """Mirrors the message of this name."""

    sites: bytes
    servers: tuple[ServerRoute, ...]


@dataclass
class Notices:
    """What the plane's caller must pass on to servers and operators."""

    # The key under which a server is to take a job, or None if the job has ended.
    offers: list[tuple[Server, ManagedJob, bytes | None]] = field(default_factory=list)
    failures: list[tuple[ManagedJob, str]] = field(default_factory=list)


@dataclass
class _Offer:
    """One server's standing with one job."""

    key: bytes
    made: float
    timeout: float  # after which it is made again, unless every domain has reached the server
    round_trips: dict[int, float] = field(default_factory=dict)  # by domain
    site: int | None = None
    is_programmed: bool = False
    was_reported: bool = False  # as unreachable


@dataclass
class _Paths:
    """What is known of one job's paths."""

    key: bytes  # Empty in a restored job.
    since: float  # when the wait for reports began, or after that the wait for servers
    unreported: set[int] = field(default_factory=set)
    round_trips: dict[tuple[int, int], float] = field(default_factory=dict)  # between domains
    sites: bytes = b""
    is_held_back: bool = False
    offers: dict[Server, _Offer] = field(default_factory=dict)


class RoutedPlane(Plane):
    """The jobs and the summing servers on one routed network."""

    is_routed = True
    profile = p4.STANDARD
    largest_window = 512  # A handshake must hold two bytes for each chunk of it.

    def __init__(
        self,
        *,
        wall_clock: float,
        policy: str = DEFAULT_POLICY,
        max_priority: int | None = None,
        random_bytes: Callable[[int], bytes] = secrets.token_bytes,
    ) -> None:
        """`wall_clock` seeds the epochs, and `random_bytes` makes the keys."""
        super().__init__(wall_clock, policy, max_priority)
        self.servers: dict[str, Server] = {}
        self._random_bytes = random_bytes
        # Reused as late as possible, so that a late report is not taken for a newcomer's.
        self._free_numbers = deque(range(MAX_SERVERS))
        self._paths: dict[ManagedJob, _Paths] = {}
        self._waiting: dict[ManagedJob, None] = {}  # for their sites
        self._unprogrammed: dict[Server, dict[ManagedJob, None]] = {}
        self._ranks_at: dict[tuple[str, int], dict[ManagedJob, Member]] = {}  # those with sites
        self._notices = Notices()

    def join(
        self,
        name: str,
        rank: int,
        terms: Terms,
        *,
        peer: Peer,
        now: float,
        key_digest: str = "",
        machine: bytes = b"",
    ) -> ManagedJob:
        """As `admit`. Ranks with the same `machine`, other than none, share memory."""
        peer = peers.checked(peer, f"rank {rank}")
        member = Member(
            _host_of(peer), peer.udp_port, now, key_digest=key_digest, machine=machine, peer=peer
        )
        return self.admit(name, rank, terms, member, now)

    def report_paths(
        self,
        job: ManagedJob,
        rank: int,
        ranks: Mapping[int, float],
        servers: Mapping[int, float],
        now: float,
    ) -> None:
        """Takes a rank's round-trip times to other `ranks`, and to `servers` by their numbers."""
        if (paths := self._paths.get(job)) is None:
            raise ControllerError(f"job {job.name!r} has no paths yet")
        if not all(0 <= seconds < math.inf for seconds in (*ranks.values(), *servers.values())):
            raise InputError(f"rank {rank} reported a time that is negative or not finite")
        if (last := max(ranks, default=0)) >= job.terms.size:
            raise InputError(f"rank {rank} reported a path to rank {last}, which the job lacks")
        domain = job.domains[rank]
        paths.unreported.discard(rank)
        for other, seconds in ranks.items() if not paths.sites else ():
            if (far := job.domains[other]) != domain:
                pair = min(domain, far), max(domain, far)
                paths.round_trips[pair] = min(seconds, paths.round_trips.get(pair, math.inf))
        for server, offer in paths.offers.items():
            if server.number in servers:
                offer.round_trips[domain] = servers[server.number]
        self._advance(job, now)

    @property
    def is_waiting(self) -> bool:
        """Whether some job waits for its sites."""
        return bool(self._waiting)

    def review(self, now: float) -> None:
        """Stops waiting for ranks that have died, and for whatever is overdue."""
        for job in list(self._waiting):
            paths = self._paths[job]
            paths.unreported = {rank for rank in paths.unreported if job.members[rank].present}
            self._advance(job, now)

    def tick(self, now: float) -> None:
        """Also offers jobs again to the servers that they did not reach."""
        super().tick(now)
        self.review(now)
        for job, paths in self._paths.items():
            for server, offer in paths.offers.items() if paths.sites else ():
                if offer.site is None and now - max(offer.made, paths.since) >= offer.timeout:
                    again = self._offer(job, server, now)
                    again.timeout = min(2 * offer.timeout, LONGEST_OFFER_SECONDS)
                    again.was_reported = offer.was_reported or self._blame(job, server, offer)

    def add_server(
        self,
        name: str,
        peer: Peer,
        *,
        address: str | None = None,
        memory: int | None = None,
        slots: int | None = None,
    ) -> Server:
        """A server has joined, with its P4Runtime at `address`. It has no jobs until it is opened.

        Its name gets a suffix if another server has it.
        """
        wanted = name = peers.label(name, "a server")
        peer = peers.checked(peer, f"server {name}")
        if memory is not None and slots is not None:
            raise InputError(f"server {name} must give its memory or its slots, not both")
        if not self._free_numbers:
            raise ControllerError(f"the controller already has {MAX_SERVERS} servers, its limit")
        for count in range(2, MAX_SERVERS + 2):
            if name in self.servers:
                name = f"{wanted[:60]}-{count}"
        switch = Switch(name=name, address=address, memory=memory, slots=slots, kind=SERVER_KIND)
        self.memory[name] = SwitchMemory(switch, self.profile, memory=None, slots=None)
        server = self.servers[name] = Server(switch, self._free_numbers.popleft(), peer)
        self._job_entries[name], self._unprogrammed[server] = {}, {}
        return server

    def open_server(self, server: Server, now: float) -> None:
        """Says that the server can be programmed. It is offered every job that wants one."""
        server.is_open = True
        for job in self._paths:
            if job.sums and self.memory[server.name].slots:
                self._offer(job, server, now)

    def remove_server(self, server: Server) -> None:
        """Takes a server out of every job's routes."""
        name = server.name
        for job in self.jobs_on(name):
            old = job.placed
            first_tickets = {s: first for s, first in old.first_tickets.items() if s != name}
            trees = [tree for tree in old.forest.trees if name not in tree]
            self._set_trees(job, trees, first_tickets)
            job.shares.pop(name, None)
        for job, paths in self._paths.items():
            if paths.offers.pop(server, None):
                self._change_routes(job)
        del self.servers[name], self.memory[name], self._job_entries[name]
        del self._unprogrammed[server]
        self._unscheduled.discard(name)
        self._changes.switches.discard(name)
        self._free_numbers.append(server.number)

    def set_programmed(
        self, server: Server, holds: Callable[[ManagedJob], bool], now: float
    ) -> None:
        """Says that the server has been written to. `holds` says whether it has a job's entries."""
        for job in list(filter(holds, self._unprogrammed[server])):
            del self._unprogrammed[server][job]
            self._paths[job].offers[server].is_programmed = True
            self._change_routes(job)
            self._advance(job, now)

    def take_notices(self) -> Notices:
        notices, self._notices = self._notices, Notices()
        return notices

    def key_of(self, job: ManagedJob) -> bytes:
        """With which a running job's ranks sign their datagrams. Empty if it was restored."""
        return self._paths[job].key

    def routes(self, job: ManagedJob) -> Routes:
        """Of a job that is placed, and has not ended."""
        paths = self._paths[job]
        sites = b"" if paths.is_held_back else paths.sites
        summing = self.summing(job) if sites else ()
        return Routes(
            sites,
            tuple(
                ServerRoute(s.number, s.peer, offer.key, offer.site if s.name in summing else None)
                for s, offer in paths.offers.items()
            ),
        )

    def summing(self, job: ManagedJob) -> dict[str, int]:
        """The servers that can sum for the job now, with its quota on each."""
        offers = self._paths[job].offers if job in self._paths else {}
        names = [server.name for server, offer in offers.items() if offer.is_programmed]
        if job.ended is not None and job.layout:
            names = job.layout.forest.switches
        return {name: quota for name in names if (quota := self.quota(job, name))}

    def fewest_slots(self, job: ManagedJob) -> int:
        """The job's quotas on all its servers together, since they share its chunks."""
        return sum(self.summing(job).values())

    def _behind_trunks(self, job: ManagedJob) -> list[Collection[int]]:
        sites: defaultdict[int, list[int]] = defaultdict(list)
        for domain, site in enumerate(self._paths[job].sites if job in self._paths else b""):
            sites[site].append(domain)
        return list(sites.values()) if len(sites) > 1 else []

    def _find_machines(self, job: ManagedJob) -> list[Hashable | None]:
        peers.check_distinct(job.peers)
        for rank, peer in enumerate(peers.told_apart(job.peers)):
            job.members[rank].peer, job.members[rank].host = peer, _host_of(peer)
        return [member.machine or None for _, member in sorted(job.members.items())]

    def _place(self, job: ManagedJob, wanted: int, now: float) -> None:
        summing = [server.name for server in self.servers.values() if job.sums and server.is_open]
        wanted = self.scheduler.choose_window(job, wanted, {s: self.jobs_on(s) for s in summing})
        self._lay_out(job, wanted, self._random_bytes(_KEY_BYTES), now)

    def _hosts_of(self, saved: SavedJob) -> list[Host]:
        if len(known := [m.peer for m in saved.members if m.peer]) != len(saved.members):
            raise InputError("a rank has no address")
        return [_host_of(peers.checked(peer, f"rank {rank}")) for rank, peer in enumerate(known)]

    def _restore(self, job: ManagedJob, saved: SavedJob, now: float) -> None:
        self._lay_out(job, saved.window, b"", now)

    def _common_entries(self, switch: str) -> frozenset[Entry]:
        return frozenset([self._settings(switch, _SERVICE_IP), tables.route_to(_GATEWAY)])

    def _entries_of(self, job: ManagedJob, switch: str) -> Iterable[Entry]:
        # To each server, its own tree is the job's only one.
        forest = Forest(tuple(tree for tree in job.placed.forest.trees if switch in tree))
        return tables.job_entries(job, replace(job.placed, forest=forest), switch)

    def _on_new_tickets(self, job: ManagedJob) -> None:
        self._change_routes(job)

    def _forget(self, job: ManagedJob) -> None:
        paths = self._paths.pop(job)
        self._waiting.pop(job, None)
        for server in paths.offers:
            self._unprogrammed[server].pop(job, None)
            self._notices.offers.append((server, job, None))
        for peer in job.peers if paths.sites else ():
            if (jobs := self._ranks_at.get(peer.address)) and jobs.pop(job, None) and not jobs:
                del self._ranks_at[peer.address]

    def _lay_out(self, job: ManagedJob, window: int, key: bytes, now: float) -> None:
        job.layout = Layout(job.hosts, job.domain_hosts, ServerForest(()), window, {}, frozenset())
        paths = self._paths[job] = _Paths(key, now)
        if sites := self._known_sites(job):
            self._set_sites(job, sites)
        else:
            paths.unreported = set(job.members)
            self._waiting[job] = None
        for server in self.servers.values():
            if job.sums and server.is_open and self.memory[server.name].slots:
                self._offer(job, server, now)

    def _known_sites(self, job: ManagedJob) -> bytes:
        """Those that the job's ranks have brought with them, or have in another job."""
        if len(job.domain_ranks) == 1:
            return bytes(1)
        firsts = [job.members[first] for first, *_ in job.domain_ranks]
        elsewhere = [self._ranks_at.get(m.peer.address, {}) for m in firsts if m.peer]
        for other in elsewhere[0] if any(m.site is None for m in firsts) else ():
            # A rank that is not connected may have died, and another have taken its port.
            if all(other in at and at[other].is_attending for at in elsewhere):
                firsts = [at[other] for at in elsewhere]
                break
        sites = [member.site for member in firsts if member.site is not None]
        return renumbered(sites) if len(sites) == len(firsts) else b""

    def _set_sites(self, job: ManagedJob, sites: bytes) -> None:
        paths = self._paths[job]
        paths.sites, paths.unreported, paths.round_trips = sites, set(), {}
        for rank, peer in enumerate(job.peers):
            job.members[rank].site = sites[job.domains[rank]]
            self._ranks_at.setdefault(peer.address, {})[job] = job.members[rank]

    def _offer(self, job: ManagedJob, server: Server, now: float) -> _Offer:
        offer = _Offer(self._random_bytes(_KEY_BYTES), now, FIRST_OFFER_SECONDS)
        self._paths[job].offers[server] = offer
        self._notices.offers.append((server, job, offer.key))
        self._change_routes(job)
        return offer

    def _advance(self, job: ManagedJob, now: float) -> None:
        """Decides all that can be decided about a job's sites and servers."""
        paths = self._paths[job]
        if not paths.sites:
            if paths.unreported and now - paths.since < REPORT_SECONDS:
                return
            self._set_sites(job, form_sites(len(job.domain_ranks), paths.round_trips))
            paths.since, paths.is_held_back = now, True
            self._changes.records.add(job)
        pending = [self._advance_offer(job, s, offer) for s, offer in paths.offers.items()]
        if paths.is_held_back and (
            not any(pending) or now - paths.since >= SERVERS_AWAITED_SECONDS
        ):
            paths.is_held_back = False
            self._change_routes(job)
        if not paths.is_held_back:
            self._waiting.pop(job, None)

    def _advance_offer(self, job: ManagedJob, server: Server, offer: _Offer) -> bool:
        """Returns whether the server is still on its way to summing for the job."""
        sites = self._paths[job].sites
        if len(offer.round_trips) < len(sites):
            return True
        if offer.site is None:
            offer.site = nearest_site(sites, offer.round_trips)
            near = [domain for domain, site in enumerate(sites) if site == offer.site]
            if len(near) > 1:  # One domain has nothing to be added to.
                tree = {server.name: Node(server.name, ranks=near, below=set(near))}
                self._set_trees(job, [*job.placed.forest.trees, tree], job.placed.first_tickets)
                self._job_entries[server.name][job] = frozenset()  # until it is scheduled
                self._unprogrammed[server][job] = None
                self._unscheduled.add(server.name)
        return job in self._unprogrammed[server]

    def _blame(self, job: ManagedJob, server: Server, offer: _Offer) -> bool:
        """Names the ranks that should have reached the server. Returns whether there are any."""
        firsts = [r[0] for d, r in enumerate(job.domain_ranks) if d not in offer.round_trips]
        if ranks := [rank for rank in firsts if job.members[rank].is_attending]:
            message = (
                f"{job.name} does not use server {server.name}: {name_ranks(ranks)} got no answer "
                f"from it by UDP at {server.peer}"
            )
            self._notices.failures.append((job, message))
        return bool(ranks)

    def _set_trees(
        self, job: ManagedJob, trees: list[dict[str, Node]], first_tickets: dict[str, int]
    ) -> None:
        forest = ServerForest(tuple(trees))
        switches = frozenset(forest.switches)
        job.layout = replace(
            job.placed, forest=forest, first_tickets=first_tickets, switches=switches
        )

    def _change_routes(self, job: ManagedJob) -> None:
        self._changes.jobs.add(job)
        self._changes.routes.add(job)


def _host_of(peer: Peer) -> Host:
    return replace(_GATEWAY, name=peer.host)
