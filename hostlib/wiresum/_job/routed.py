"""A rank's side of a routed network: it pings its peers, and gives its engine the routes.

The controller forms sites from the round-trip times that the ranks report, and gives each server
the site that is nearest to it. Until then the workers do that server's share themselves.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import grpc

from wiresum._engine import FIRST_SERVER, Engine
from wiresum._errors import ControllerError, DeadlineError
from wiresum._job.session import Session
from wiresum.common.failures import describe_errno
from wiresum.common.wording import some_of
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import shown
from wiresum.rpc.channel import error_of
from wiresum.rpc.peers import address_of, describe

# The directory of a job of one domain, whose engine must take no datagram from its open socket.
NO_PEERS = b"", b""
_PEER_TIMEOUT = 10.0
_SERVER_TIMEOUT = 3.0
_REPORT_TIMEOUT = 10.0
_SITES_TIMEOUT = 30.0  # The controller waits 20 s for a rank that is stopped.
# The shortest of so many round trips is seldom one that waited for a processor or in a queue.
_SAMPLES = 8
_NEAR_SECONDS = 0.001  # One this short needs no others.
_FIRST_RETRY_SECONDS = 0.02
_LONGEST_RETRY_SECONDS = 0.25
_POLL_SECONDS = 0.001
_PEERS_NAMED = 3


@dataclass
class Pinger:
    node: int
    answers: int = 0
    rtt: float = math.inf
    due: float = 0.0
    wait: float = 0.0
    waited: float = 0.0  # Adds up the waits, so time that this process was stopped is left out.

    def advance(self, engine: Engine, now: float, limit: float) -> bool:
        """Sends a ping if one is due, and returns whether more are needed."""
        answers, self.rtt, _, _ = engine.path(self.node)
        if answers >= _SAMPLES or self.rtt < _NEAR_SECONDS:
            return False
        if answers > self.answers:
            self.answers, self.wait = answers, 0.0
        elif now < self.due:
            return True
        self.waited += self.wait
        if self.waited >= limit:
            return False
        engine.ping(self.node)
        self.wait = min(max(2 * self.wait, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        self.due = now + self.wait
        return True


def _round_trips(
    engine: Engine, nodes: Iterable[int], limit: float, is_wanted: Callable[[int], bool]
) -> dict[int, float]:
    """The shortest round-trip time to each node that answers while it `is_wanted`."""
    pingers = busy = [Pinger(node) for node in nodes]
    while busy := [
        each
        for each in busy
        if is_wanted(each.node) and each.advance(engine, time.monotonic(), limit)
    ]:
        time.sleep(_POLL_SECONDS)
    return {each.node: each.rtt for each in pingers if each.rtt < math.inf}


class Routing:
    """One job's peers and servers, as one of its ranks knows them."""

    def __init__(self, session: Session, lease: pb.Lease, first: pb.MemberUpdate) -> None:
        self._session, self._lease = session, lease
        self.peers = list(first.directory.ranks)
        self.routes = first.routes
        self._key = first.directory.key
        self._domains = first.admission.domains
        self._leads = self._domains.index(self._domains[lease.rank]) == lease.rank
        self._engine: Engine | None = None
        self._lock = threading.Lock()
        self._has_sites = threading.Event()
        self._has_reported = False
        self._pinged: set[bytes] = set()  # The keys of servers.

    def directory(self) -> tuple[bytes, bytes]:
        return self._key, b"".join(map(self._address, self.peers))

    def attach(self, engine: Engine) -> None:
        with self._lock:
            self._engine = engine
            self._pass_on(engine)

    def detach(self) -> None:
        with self._lock:
            self._engine = None

    def update(self, routes: pb.Routes) -> None:
        with self._lock:
            self.routes = routes
            if self._engine:
                self._pass_on(self._engine)

    def find_sites(self, engine: Engine, timeout: float, is_lost: Callable[[int], bool]) -> None:
        """Proves that datagrams pass, and returns once the engine knows the job's sites."""
        rank, domains = self._lease.rank, self._domains
        firsts = [domains.index(domain) for domain in range(max(domains) + 1)]
        # The other ranks of a domain need only show that their own ports are open.
        wanted = [each for each in firsts if each != rank]
        if not self._leads:
            wanted = [firsts[(domains[rank] + 1) % len(firsts)]]
        limit = min(timeout, _PEER_TIMEOUT)
        times = _round_trips(engine, wanted, limit, lambda peer: not is_lost(peer))
        if silent := [peer for peer in wanted if peer not in times and not is_lost(peer)]:
            raise self._blocked(silent, limit, engine.socket_error())
        try:
            self._report(pb.PathReport(ranks=times))
        except grpc.RpcError as failure:
            raise error_of(failure, self._session.controller) from None
        with self._lock:
            self._has_reported = True
            self._pass_on(engine)
        if not self._has_sites.wait(min(timeout, _SITES_TIMEOUT)):
            raise ControllerError(
                f"the controller at {shown(self._session.controller)} gave the job no routes: it "
                "has stopped, or waits for a rank that has"
            )

    def _blocked(self, silent: list[int], seconds: float, error: int) -> DeadlineError:
        rank = self._lease.rank
        peers = (f"rank {peer} on {describe(self.peers[peer])}" for peer in silent)
        named = some_of(peers, _PEERS_NAMED)
        cause = describe_errno(error) if error else "a firewall may block UDP between them"
        return DeadlineError(
            f"rank {rank} on {describe(self.peers[rank])} had no answer in {seconds:g} s from "
            f"{named}: {cause}. WIRESUM_PORTS and WIRESUM_INTERFACE choose the "
            "ports and the network, and `wiresum doctor` under the same launcher checks each path"
        )

    def _address(self, peer: pb.Peer) -> bytes:
        return address_of(peer, self._session.controller)

    def _pass_on(self, engine: Engine) -> None:
        servers = self.routes.servers
        engine.set_routes(
            self.routes.sites,
            [
                (s.number, self._address(s.peer), s.key, s.site if s.HasField("site") else -1)
                for s in servers
            ],
        )
        if self.routes.sites:
            self._has_sites.set()
        elif not self._has_reported:
            return  # The controller would take a report of servers for the one of peers.
        fresh = [each.number for each in servers if each.key not in self._pinged]
        self._pinged = {each.key for each in servers}
        if fresh and self._leads:
            threading.Thread(
                target=self._try_servers, args=(engine, fresh), name="wiresum-ping", daemon=True
            ).start()

    def _try_servers(self, engine: Engine, numbers: list[int]) -> None:
        nodes = [FIRST_SERVER + number for number in numbers]
        times = _round_trips(engine, nodes, _SERVER_TIMEOUT, lambda _: self._engine is not None)
        report = pb.PathReport(servers={node - FIRST_SERVER: rtt for node, rtt in times.items()})
        # The controller offers a server again if it hears nothing. A closed channel is ValueError.
        with contextlib.suppress(grpc.RpcError, ValueError):
            self._report(report)

    def _report(self, report: pb.PathReport) -> None:
        report.lease.CopyFrom(self._lease)
        self._session.stub.ReportPaths(report, timeout=_REPORT_TIMEOUT)
