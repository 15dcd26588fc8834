"""A worker's side of the controller: joining a job, holding the lease and leaving."""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import grpc

from wiresum._errors import ControllerError, DeadlineError, InputError
from wiresum._job.session import Session
from wiresum.common.failures import name_ranks
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import error_of
from wiresum.rpc.limits import AUTO, Priority, check_join

if TYPE_CHECKING:
    _Updates: TypeAlias = grpc._CallIterator[pb.MemberUpdate]

_LOOPBACK = "127.0.0.1"
_FIRST_CALL_SECONDS = 10.0
_KEY_BYTES = 16
_DISCARD_PORT = 9

_Watcher: TypeAlias = Callable[[frozenset[int]], None]


class Membership:
    """One rank's place in a running job. Its session's thread holds the lease until `leave`."""

    def __init__(
        self, session: Session, joining: "_Updates", first: pb.MemberUpdate, request: pb.JoinRequest
    ) -> None:
        self.session = session
        self.socket = session.socket
        self.stub = session.stub
        self.job_id = first.admission.job_id
        self.epoch = first.admission.epoch
        self.window = first.admission.window
        self.blocks = first.admission.blocks
        self.host = first.admission.host
        self.unequal_links = first.admission.unequal_links
        self.tree_stripes = tuple(first.admission.tree_stripes)
        self.lease = pb.Lease(epoch=self.epoch, rank=request.rank, key=request.key)
        self.slots = first.slots
        self.lost = frozenset(first.lost)
        self.connections = 0  # Grows when the controller is back, and may have forgotten things.
        self._receipt = first.receipt
        # Closing this stream would say that the rank is gone, until the session carries the rank.
        self._joining: _Updates | None = joining
        self._on_lost: _Watcher | None = None
        self._reporter: Callable[[], pb.Report] | None = None
        self._callback_lock = threading.RLock()
        self._has_left = False
        session.hold(self)

    def watch(self, on_lost: _Watcher) -> None:
        """Has the lease thread report the ranks that are gone.

        `on_lost` gets the whole set whenever it changes; a rank that renews again leaves it.
        Ranks that are already lost are reported before this returns, and none after `leave`.
        """
        with self._callback_lock:
            self._on_lost = on_lost
            self._report_change(since=frozenset())
        # News comes once the session carries this rank, which should not wait for its next turn.
        self.session.renew([self.epoch])

    def report_with(self, reporter: Callable[[], pb.Report]) -> None:
        """Has each renewal carry what `reporter` returns. It is not called after `leave`."""
        self._reporter = reporter

    def ask_for_plans(self, request: pb.PlanRequest, timeout: float) -> "grpc.Future[pb.PlanList]":
        request.lease.CopyFrom(self.lease)
        return self.stub.GetPlans.future(request, timeout=min(timeout, threading.TIMEOUT_MAX / 2))

    def leave(self) -> None:
        """Gives up the rank. The last of a session's ranks closes the socket."""
        if os.getpid() != self.session.process:
            return
        with self._callback_lock:
            if self._has_left:
                return
            self._has_left = True
        try:
            self.session.give_up(self.lease)
        finally:
            self._stop_joining()
            self.session.release()

    def renewal(self, *, with_receipt: bool) -> pb.Lease:
        lease = pb.Lease(receipt=self._receipt if with_receipt else b"")
        lease.MergeFrom(self.lease)
        with self._callback_lock:
            if self._has_left:
                lease.ClearField("receipt")
            elif self._reporter is not None:
                lease.report.CopyFrom(self._reporter())
        return lease

    def take(self, update: pb.MemberUpdate, *, is_first: bool) -> None:
        """`is_first` says that the session has just begun to carry this rank, or begun again."""
        if is_first and not self._stop_joining():
            self.connections += 1
        self.slots = update.slots
        self._receipt = update.receipt or self._receipt
        with self._callback_lock:
            earlier, self.lost = self.lost, frozenset(update.lost)
            self._report_change(since=earlier)

    def _report_change(self, *, since: frozenset[int]) -> None:
        if self._on_lost and self.lost != since and not self._has_left:
            self._on_lost(self.lost)

    def _stop_joining(self) -> bool:
        joining, self._joining = self._joining, None
        if joining is not None:
            joining.cancel()
        return joining is not None


def join(
    *,
    controller: str,
    job: str,
    rank: int,
    size: int,
    host: str | None,
    priority: Priority,
    quota: int | None,
    window: int | None,
    timeout: float,
    guarantee: int = 0,
    beside: Membership | None = None,
) -> Membership:
    """Joins `job`, and returns once all its ranks have joined and its tree is installed.

    A rank that joins `beside` another takes its host, and shares its session.
    """
    check_join(
        job=job,
        rank=rank,
        size=size,
        priority=priority,
        quota=quota,
        window=window,
        guarantee=guarantee,
    )
    started = time.monotonic()
    session = beside.session if beside else Session(controller)
    if beside:
        session.acquire()
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(session.release)
        try:
            if not beside:
                patience = min(timeout, _FIRST_CALL_SECONDS)
                fabric = session.stub.GetFabric(pb.Empty(), timeout=patience)
                host = _bind(session.socket, fabric.hosts, host)
            request = pb.JoinRequest(
                job=job,
                rank=rank,
                size=size,
                host=beside.host if beside else host,
                udp_port=session.socket.getsockname()[1],
                priority=0 if priority == AUTO else priority,
                automatic_priority=priority == AUTO,
                guarantee=guarantee,
                quota=quota,
                window=window,
                key=secrets.token_bytes(_KEY_BYTES),
            )
            updates = session.stub.Join(request)
            on_failure.callback(updates.cancel)  # That withdraws the rank.
            first = await_update(updates, "admission", f"job {job!r}", timeout, started)
        except grpc.RpcError as failure:
            raise error_of(failure, controller) from None
        if not first.admission.tree_stripes:
            # Nor has it sessions, so nobody would hear of a death.
            raise ControllerError(f"the controller at {controller} is too old: upgrade it first")
        if not beside:
            _connect(session.socket, first.admission)
        membership = Membership(session, updates, first, request)
        on_failure.pop_all()
        return membership


def _bind(datagrams: socket.socket, hosts: Sequence[pb.HostStatus], name: str | None) -> str | None:
    """Binds the socket as the host `name`, or as this machine. None lets the controller pick."""
    candidates = [host for host in hosts if name in (None, host.name)]
    if not candidates:
        raise InputError(
            f"the fabric has no host {name!r}; its hosts are {hosts[0].name} to {hosts[-1].name}"
        )
    for host in candidates:
        if not host.local and _is_own_address(host.ip):
            datagrams.bind((host.ip, 0))
            return host.name
    if any(host.local for host in candidates):
        datagrams.bind((_LOOPBACK, 0))
        return name
    if name is None:
        raise InputError("this machine has the address of none of the fabric's hosts")
    raise InputError(f"this machine does not have {candidates[0].ip}, the address of host {name}")


def _is_own_address(ip: str) -> bool:
    """With ip_nonlocal_bind any address binds, but only the machine's own can be a route's source.

    Connecting a datagram socket sends nothing.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((ip, 0))
            probe.connect((ip, _DISCARD_PORT))
        except OSError:
            return False
    return True


def await_update(
    updates: "_Updates",
    field: Literal["admission", "survivors"],
    job: str,
    timeout: float,
    started: float | None = None,
) -> pb.MemberUpdate:
    """Waits for an update that has `field`. `job` is how an error names what did not start."""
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
