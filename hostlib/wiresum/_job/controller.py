"""A worker's side of the controller: joining a job, holding the lease and leaving."""

import atexit
import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import grpc

from wiresum._engine import Engine, Operation
from wiresum._errors import ControllerError, DeadlineError, InputError, PeerError
from wiresum._job.locating import locate
from wiresum._job.membership import Membership
from wiresum._job.routed import NO_PEERS, Routing
from wiresum._job.session import Session
from wiresum._job.settings import Settings
from wiresum._job.shared_memory import Mailbox
from wiresum.common.congestion import RULES
from wiresum.common.failures import members, name_ranks
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.access import shown
from wiresum.rpc.channel import error_of
from wiresum.rpc.interfaces import LOOPBACK, is_own_address
from wiresum.rpc.limits import AUTO, PROTOCOL, check_join
from wiresum.rpc.peers import bind_datagrams

if TYPE_CHECKING:
    _Updates: TypeAlias = grpc._CallIterator[pb.MemberUpdate]

_FIRST_CALL_SECONDS = 10.0
# The controller decides a shrink once the timeout has passed, and its reply takes time too.
_SHRINK_REPLY_SECONDS = 10.0
_KEY_BYTES = 16

_Watcher: TypeAlias = Callable[[frozenset[int]], None]


class ControllerMembership:
    """A `Membership` that the controller grants. The session's thread renews its lease."""

    def __init__(
        self, session: Session, stream: "_Updates", first: pb.MemberUpdate, rank: int, key: bytes
    ) -> None:
        self.session = session
        self.socket = session.socket
        self.rank = rank
        self.job_id = first.admission.job_id
        self.epoch = first.admission.epoch
        self.window = first.admission.window
        self.blocks = first.admission.blocks
        self.host = first.admission.host
        self.unequal_links = first.admission.unequal_links
        self.tree_stripes = tuple(first.admission.tree_stripes)
        self.domains = first.admission.domains
        self._local_ports = tuple(first.admission.local_ports)
        self.lease = pb.Lease(epoch=self.epoch, rank=rank, key=key)
        self.routed = session.peer is not None
        crosses_network = self.routed and any(self.domains)
        self.routing = Routing(session, self.lease, first) if crosses_network else None
        self.slots, self.raw_halves = first.slots, first.raw_halves
        self.scatters = first.scatters
        self.lost = frozenset(first.lost)
        self.connections = 0
        self._receipt = first.receipt
        # Until the session's stream takes over, the controller takes this one's end for a death.
        self._join_stream: _Updates | None = stream
        self._on_lost: _Watcher | None = None
        self._reporter: Callable[[], pb.Report] | None = None
        self._engine: Engine | None = None
        self._at_exit: Callable[[], None] | None = None
        self._callback_lock = threading.RLock()
        self._has_left = False
        session.add_lease(self)

    @property
    def servers(self) -> int:
        """How many the controller has offered the job."""
        return len(self.routing.routes.servers) if self.routing else 0

    def now(self) -> float:
        return time.monotonic()

    def wait(self, operations: Sequence[Operation], timeout: float) -> bool:
        if len(operations) == 1:
            return operations[0].wait(timeout)
        deadline = time.monotonic() + timeout
        return all(each.wait(max(deadline - time.monotonic(), 0)) for each in operations)

    def start_engine(self, settings: Settings) -> Engine:
        shared = self.session.shared_memory
        offline = NO_PEERS if self.routed else None
        engine = Engine(
            socket=self.socket.fileno(),
            rank=self.rank,
            size=settings.size,
            job=self.job_id,
            epoch=self.epoch,
            window=self.window,
            blocks=self.blocks,
            timeout=settings.timeout,
            congestion=RULES[settings.congestion],
            domains=self.domains,
            shared_memory=shared.for_engine() if shared else None,
            seats=shared.seats(self._local_ports) if shared else b"",
            directory=self.routing.directory() if self.routing else offline,
        )
        if self.routing:
            self.routing.attach(engine)
        self._engine = engine
        return engine

    def watch(self, on_lost: _Watcher) -> None:
        with self._callback_lock:
            self._on_lost = on_lost
            self._report_change(since=frozenset())
        # Updates start with the first renewal, so do not leave that to the session's next round.
        self.session.renew([self.epoch])

    def report_with(self, reporter: Callable[[], pb.Report]) -> None:
        self._reporter = reporter

    def at_exit(self, close: Callable[[], None]) -> None:
        self._at_exit = atexit.register(close)

    def ask_for_plans(self, request: pb.PlanRequest, timeout: float) -> "grpc.Future[pb.PlanList]":
        request.lease.CopyFrom(self.lease)
        timeout = min(timeout, threading.TIMEOUT_MAX / 2)
        return self.session.stub.GetPlans.future(request, timeout=timeout)

    def join_subgroup(self, settings: Settings) -> Membership:
        return join(settings, parent=self)

    def join_survivors(
        self, completed: int, failure: tuple[int, int, bytes, bytes], timeout: float
    ) -> tuple[Membership, pb.Survivors]:
        absent, late = map(members, failure[2:])
        request = pb.ShrinkRequest(
            lease=self.lease, completed=completed, absent=absent, late=late, timeout=timeout
        )
        rank, limit, job = self.rank, timeout + _SHRINK_REPLY_SECONDS, "the survivors' job"
        with _released_on_failure(self.session.acquire()) as on_failure:
            updates = self.session.stub.Shrink(request, wait_for_ready=True)
            on_failure.callback(updates.cancel)
            survivors = _await_update(updates, "survivors", job, limit).survivors
            if rank not in survivors.ranks:
                raise PeerError(f"rank {rank} cannot shrink: the other ranks have given up on it")
            first = _await_update(updates, "admission", job, limit)
            new_rank, key = list(survivors.ranks).index(rank), self.lease.key
            return ControllerMembership(self.session, updates, first, new_rank, key), survivors

    def leave(self) -> None:
        if os.getpid() != self.session.process:
            return
        with self._callback_lock:
            if self._has_left:
                return
            self._has_left = True
            last_lease = self._with_vitals()
            self._engine = None
        if self.routing:
            self.routing.detach()
        if self._at_exit:
            atexit.unregister(self._at_exit)
        try:
            self.session.remove_lease(last_lease)
        finally:
            self._close_join_stream()
            self.session.release()

    def renewal(self, *, with_receipt: bool) -> pb.Lease:
        """The lease to send, with the rank's report. A rank that has left sends no receipt."""
        with self._callback_lock:
            lease = self._with_vitals()
            if not self._has_left:
                lease.receipt = self._receipt if with_receipt else b""
                if self._reporter is not None:
                    lease.report.CopyFrom(self._reporter())
        return lease

    def _with_vitals(self) -> pb.Lease:
        lease = pb.Lease(vitals=self._engine and self.session.vitals.read(self._engine, self.rank))
        lease.MergeFrom(self.lease)
        return lease

    def apply_update(self, update: pb.MemberUpdate, *, is_first: bool) -> None:
        """`is_first` marks this rank's first update on a stream, so also after a reconnection."""
        if is_first and not self._close_join_stream():
            self.connections += 1
        self.slots, self.raw_halves = update.slots, update.raw_halves
        if self.routing and update.HasField("routes"):
            self.routing.update(update.routes)
        self._receipt = update.receipt or self._receipt
        with self._callback_lock:
            earlier, self.lost = self.lost, frozenset(update.lost)
            self._report_change(since=earlier)

    def _report_change(self, *, since: frozenset[int]) -> None:
        if self._on_lost and self.lost != since and not self._has_left:
            self._on_lost(self.lost)

    def _close_join_stream(self) -> bool:
        """Returns whether it was still open."""
        stream, self._join_stream = self._join_stream, None
        if stream is not None:
            stream.cancel()
        return stream is not None


def join(settings: Settings, parent: ControllerMembership | None = None) -> ControllerMembership:
    """Joins the job, and returns once all its ranks have joined and its tree is installed.

    A subgroup gives its `parent`, whose host and session it shares.
    """
    check_join(
        job=settings.job,
        rank=settings.rank,
        size=settings.size,
        priority=settings.priority,
        quota=settings.quota,
        window=settings.window,
        guarantee=settings.guarantee,
    )
    started = time.monotonic()
    session = parent.session.acquire() if parent else Session(settings.controller, settings.timeout)
    with _released_on_failure(session) as on_failure, contextlib.ExitStack() as meanwhile:
        host = parent.host if parent else _bind(session, settings)
        ip, port = session.socket.getsockname()[:2]
        if session.peer:
            ip = session.peer.ip  # Ranks that use different interfaces do not share.
        mailbox = None
        if not parent and settings.may_share_memory and settings.size > 1:
            mailbox = meanwhile.enter_context(contextlib.closing(Mailbox(ip, port)))
        sharer = mailbox or session.shared_memory
        request = pb.JoinRequest(
            job=settings.job,
            rank=settings.rank,
            size=settings.size,
            host=host,
            udp_port=port,
            priority=0 if settings.priority == AUTO else settings.priority,
            automatic_priority=settings.priority == AUTO,
            guarantee=settings.guarantee,
            quota=settings.quota,
            window=settings.window,
            key=secrets.token_bytes(_KEY_BYTES),
            protocol=PROTOCOL,
            machine=sharer.machine if sharer else b"",
            peer=session.peer,
        )
        updates = session.stub.Join(request)
        on_failure.callback(updates.cancel)  # Cancelling the stream withdraws the rank.
        job = f"job {settings.job!r}"
        first = _await_update(updates, "admission", job, settings.timeout, started)
        _check_protocol(first.admission.protocol or 1, session.controller)
        if not parent and not session.peer:
            _connect(session.socket, first.admission)
        membership = ControllerMembership(session, updates, first, settings.rank, request.key)
        if mailbox and len(first.admission.local_ports) > 1:
            on_failure.pop_all()  # Leaving does all that, and tells the other ranks.
            on_failure.callback(membership.leave)
            session.adopt(mailbox.share(first.admission, settings.rank, settings.timeout))
        return membership


def _check_protocol(protocol: int, controller: str) -> None:
    if protocol != PROTOCOL:
        older = "the controller and its switches" if protocol < PROTOCOL else "this worker"
        raise ControllerError(
            f"the controller at {shown(controller)} speaks protocol {protocol}, but this worker "
            f"speaks protocol {PROTOCOL}: upgrade {older}"
        )


@contextlib.contextmanager
def _released_on_failure(session: Session) -> Iterator[contextlib.ExitStack]:
    """If the block raises, runs the callbacks that it added and releases the session."""
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(session.release)
        try:
            yield on_failure
        except grpc.RpcError as failure:
            raise error_of(failure, session.controller) from None
        on_failure.pop_all()


def _bind(session: Session, settings: Settings) -> str | None:
    """Binds the socket to the address of this rank's host, and returns the host's name.

    On a local fabric, where any host will do, None leaves the choice to the controller. On a routed
    network the name is only a label.
    """
    timeout = min(settings.timeout, _FIRST_CALL_SECONDS)
    fabric = session.stub.GetFabric(pb.Empty(), timeout=timeout)
    hosts, name = fabric.hosts, settings.host
    if fabric.routed:
        session.adopt_socket(*bind_datagrams(settings.controller, host=name))
        return name
    if fabric.learns_at:
        name = locate(session.stub, fabric.learns_at, name, settings.timeout)
        hosts = session.stub.GetFabric(pb.Empty(), timeout=timeout).hosts
    session.adopt_socket(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    candidates = [host for host in hosts if name in (None, host.name)]
    if not candidates:
        raise InputError(
            f"the fabric has no host {name!r}; its hosts are {hosts[0].name} to {hosts[-1].name}"
        )
    for host in candidates:
        if not host.local and is_own_address(host.ip):
            session.socket.bind((host.ip, 0))
            return host.name
    if any(host.local for host in candidates):
        session.socket.bind((LOOPBACK, 0))
        return name
    if name is None:
        raise InputError("this machine has the address of none of the fabric's hosts")
    raise InputError(f"this machine does not have {candidates[0].ip}, the address of host {name}")


def _await_update(
    updates: "_Updates",
    field: Literal["admission", "survivors"],
    job: str,
    timeout: float,
    started: float | None = None,
) -> pb.MemberUpdate:
    """Waits for an update that has `field`. Errors refer to the job by the words in `job`."""
    deadline = (started or time.monotonic()) + timeout
    # The stream outlives this wait, so it cannot carry the deadline itself.
    alarm = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), updates.cancel)
    alarm.daemon = True
    alarm.start()
    obstacle = "the controller did not answer"
    try:
        for update in updates:
            if update.HasField(field):
                return update
            absent = name_ranks(update.absent)
            obstacle = f"{absent} did not join" if absent else update.obstacle
    except grpc.RpcError:
        if time.monotonic() >= deadline:
            message = f"{job} did not start within {timeout:g} s: {obstacle}"
            raise DeadlineError(message) from None
        if updates.code() != grpc.StatusCode.UNAVAILABLE:
            raise
    finally:
        alarm.cancel()
    raise ControllerError(f"the controller stopped before {job} started")


def _connect(datagrams: socket.socket, admission: pb.Admission) -> None:
    try:
        datagrams.connect((admission.peer_ip, admission.peer_port))
    except OSError as error:
        raise InputError(
            f"host {admission.host} cannot reach the fabric at {admission.peer_ip}: "
            f"{error.strerror}"
        ) from None
