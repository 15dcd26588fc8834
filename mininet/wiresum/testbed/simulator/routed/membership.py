"""A rank's pings, reports and routes, as calls in virtual time instead of threads and gRPC."""

import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from wiresum import InputError
from wiresum.controller.core.jobs import JobState, ManagedJob, Terms
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.routed import RoutedPlane, Routes
from wiresum.controller.planning.questions import File, Question, pose_routed
from wiresum.rpc import controller_pb2 as pb
from wiresum.sansio import FIRST_SERVER, NO_PEERS, Engine, Pinger, Settings
from wiresum.testbed.simulator.clock import Clock
from wiresum.testbed.simulator.membership import Membership, Registry
from wiresum.testbed.simulator.process import Process
from wiresum.testbed.simulator.routed.control import RoutedController
from wiresum.testbed.simulator.routed.wiring import Wiring, ip_of, packed

_PING_SECONDS = 3.0  # For as long as this without an answer.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 1e-4, 0.02


class RoutedMembership(Membership):
    """A peer that never answers is only left out of the report, where `init` would fail."""

    routed = True
    _registry: "RoutedRegistry"

    def __init__(
        self, registry: "RoutedRegistry", process: Process, job: ManagedJob, rank: int
    ) -> None:
        super().__init__(registry, process, job, rank)
        self.routes = Routes(b"", ())
        self._key = b""
        self._is_attached = self._has_reported = False
        self._pinged: set[bytes] = set()  # The keys of servers.

    def start_engine(
        self, settings: Settings, directory: tuple[bytes, bytes] | None = None
    ) -> Engine:
        if not any(self.job.domains):
            return super().start_engine(settings, NO_PEERS)
        super().start_engine(settings, (self._key, b"".join(map(packed, self.job.peers))))
        self._is_attached = True
        self.take_routes(self.routes)
        return self.engine

    def check_paths(self) -> None:
        if not self._is_attached:
            return
        firsts = [first for first, *_ in self.job.domain_ranks]
        wanted = [first for first in firsts if first != self.rank]
        if self.rank not in firsts:
            wanted = [firsts[(self.job.domains[self.rank] + 1) % len(firsts)]]
        self._ping(wanted)
        self.process.wait_until(lambda: bool(self.routes.sites))

    def update(self, slots: int, lost: frozenset[int]) -> None:
        if not self.is_admitted:
            plane = self._registry.plane
            self._key, self.routes = plane.key_of(self.job), plane.routes(self.job)
        super().update(slots, lost)

    def take_routes(self, routes: Routes) -> None:
        self.routes = routes
        if not self._is_attached or self._is_over():
            return
        if not self.process.is_running:
            self._later(_LONGEST_POLL_SECONDS, lambda: self.take_routes(self.routes))
            return
        servers = routes.servers
        self.engine.set_routes(
            routes.sites,
            [(s.number, packed(s.peer), s.key, -1 if s.site is None else s.site) for s in servers],
        )
        self.process.wake()
        if not (routes.sites or self._has_reported):
            return
        fresh = [FIRST_SERVER + each.number for each in servers if each.key not in self._pinged]
        self._pinged = {each.key for each in servers}
        if fresh and self.rank == self.job.domain_ranks[self.job.domains[self.rank]][0]:
            self._ping(fresh)

    def _is_over(self) -> bool:
        return self.has_left or self.process.is_dead or self.job.state is not JobState.RUNNING

    def _later(self, seconds: float, callback: Callable[[], None]) -> None:
        self._registry.clock.after(seconds, callback)

    def _ping(self, nodes: Iterable[int]) -> None:
        pingers = [Pinger(node) for node in nodes]
        self._poll(pingers, pingers, _FIRST_POLL_SECONDS)

    def _poll(self, pingers: list[Pinger], busy: list[Pinger], wait: float) -> None:
        if self._is_over():
            return
        if self.process.is_running:
            busy = [each for each in busy if each.advance(self.engine, self.now(), _PING_SECONDS)]
        if busy or not self.process.is_running or self._registry.controller.is_paused:
            longer = min(2 * wait, _LONGEST_POLL_SECONDS)
            self._later(wait, partial(self._poll, pingers, busy, longer))
            return
        times = {each.node: each.rtt for each in pingers if each.rtt < math.inf}
        ranks = {node: rtt for node, rtt in times.items() if node < FIRST_SERVER}
        servers = {node - FIRST_SERVER: rtt for node, rtt in times.items() if node not in ranks}
        self._registry.plane.report_paths(self.job, self.rank, ranks, servers, self.now())
        self._registry.controller.apply()
        self._has_reported = True
        self.take_routes(self.routes)


class RoutedRegistry(Registry):
    """A process joins all its jobs at one port, as it does with its one socket."""

    plane: RoutedPlane
    controller: RoutedController

    def __init__(
        self,
        plane: RoutedPlane,
        controller: RoutedController,
        clock: Clock,
        wiring: Wiring,
        ipv6: bool,
    ) -> None:
        super().__init__(plane, controller, clock, wiring.numbers)
        self._wiring = wiring
        self._ipv6 = ipv6
        self._ports: dict[Process, int] = {}
        self._told: dict[ManagedJob, Routes] = {}

    def peer(self, host: str, port: int) -> Peer:
        return Peer(host, ip_of(self.host_numbers[host], self._ipv6), port)

    def check_host(self, name: str) -> None:
        if name not in self.host_numbers:
            raise InputError(f"the network has no machine {name!r}")

    def pose(self, job: ManagedJob, request: pb.PlanRequest) -> Question:
        """The planner is told the links, as if the job had measured them."""
        graph = self._wiring.graph_file({host.name for host in job.hosts})
        links = File("the simulated network", zlib.compress(graph))
        return replace(pose_routed(self.plane, job, request), links=links, aliases=())

    def port_for(self, process: Process, host: str) -> int:
        if process not in self._ports:
            self._ports[process] = super().port_for(process, host)
        return self._ports[process]

    def tell(self, job: ManagedJob) -> None:
        super().tell(job)
        if job.state is not JobState.RUNNING:
            return
        routes = self.plane.routes(job)
        if routes != self._told.setdefault(job, routes):
            self._told[job] = routes
            summing = {each.peer.host: each.site for each in routes.servers}
            self.clock.note(f"{job.name} has the sites {list(routes.sites)} and servers {summing}")
            for membership in self.by_job[job].values():
                assert isinstance(membership, RoutedMembership)
                self.controller.streams.send(membership, partial(membership.take_routes, routes))

    def review(self) -> None:
        if self.plane.is_waiting and not self.controller.is_paused:
            self.plane.review(self.clock.now)

    def _admit(
        self, name: str, rank: int, terms: Terms, address: tuple[str, int], machine: bytes
    ) -> ManagedJob:
        peer = self.peer(*address)
        machine = machine and machine + self.host_numbers[peer.host].to_bytes(2)
        return self.plane.join(name, rank, terms, peer=peer, now=self.clock.now, machine=machine)

    def _make(self, process: Process, job: ManagedJob, rank: int) -> Membership:
        return RoutedMembership(self, process, job, rank)
