"""A worker's side of the controller: joining a job, holding the lease and leaving."""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

import grpc

from wiresum._errors import ControllerError, DeadlineError, InputError
from wiresum._failures import name_ranks
from wiresum._rpc import controller_pb2 as pb
from wiresum._rpc.channel import error_of, open_channel
from wiresum._rpc.controller_pb2_grpc import ControllerStub
from wiresum._rpc.limits import AUTO, Priority, check_join

if TYPE_CHECKING:
    _Updates: TypeAlias = grpc._CallIterator[pb.MemberUpdate]

_LOOPBACK = "127.0.0.1"
_FIRST_CALL_SECONDS = 10.0
_SHORT_CALL_SECONDS = 2.0
_RETRY_SECONDS = 0.5
_KEY_BYTES = 16


class Membership:
    """One rank's place in a running job. A daemon thread holds the lease until `leave`."""

    def __init__(
        self,
        channel: grpc.Channel,
        updates: "_Updates",
        first: pb.MemberUpdate,
        request: pb.JoinRequest,
        datagrams: socket.socket,
    ) -> None:
        self.socket = datagrams
        self.job_id = first.admission.job_id
        self.epoch = first.admission.epoch
        self.window = first.admission.window
        self.blocks = first.admission.blocks
        self.host = first.admission.host
        self.slots = first.slots
        self.unequal_links = first.admission.unequal_links
        self.connections = 0  # Grows when the controller is back, and may have forgotten things.
        self._channel = channel
        self._stub = ControllerStub(channel)
        self._lease = pb.Lease(epoch=self.epoch, rank=request.rank, key=request.key)
        self._process = os.getpid()
        self._lost = frozenset(first.lost)
        self._callback: Callable[[frozenset[int]], None] | None = None
        self._callback_lock = threading.RLock()
        self._left = threading.Event()
        self._reporter: Callable[[], pb.Report] | None = None
        threading.Thread(
            target=self._hold_lease, args=(updates,), name="wiresum-lease", daemon=True
        ).start()

    def watch(self, callback: Callable[[frozenset[int]], None]) -> None:
        """Has the lease thread report the ranks that are gone, or whose lease has expired.

        `callback` gets the whole set whenever it changes; a rank that renews again leaves it.
        Ranks that are already lost are reported before this returns, and none after `leave`.
        """
        with self._callback_lock:
            self._callback = callback
            if self._lost:
                callback(self._lost)

    def report_with(self, reporter: Callable[[], pb.Report]) -> None:
        """Has each renewal carry what `reporter` returns. It is not called after `leave`."""
        self._reporter = reporter

    def ask_for_plans(self, request: pb.PlanRequest, timeout: float) -> "grpc.Future[pb.PlanList]":
        request.lease.CopyFrom(self._lease)
        return self._stub.GetPlans.future(request, timeout=min(timeout, threading.TIMEOUT_MAX / 2))

    def leave(self) -> None:
        """Gives up the rank, if the controller can be told quickly. The socket stays open."""
        if os.getpid() != self._process or self._left.is_set():
            return
        with self._callback_lock:
            self._left.set()
        try:
            with contextlib.suppress(grpc.RpcError):
                # The controller may be back from a restart that the channel has yet to notice.
                self._stub.Leave(self._lease, timeout=_SHORT_CALL_SECONDS, wait_for_ready=True)
        finally:
            self._channel.close()

    def _hold_lease(self, updates: "_Updates") -> None:
        try:
            while self._follow(updates) and not self._left.wait(_RETRY_SECONDS):
                updates = self._stub.Resume(self._lease, wait_for_ready=True)
                updates.initial_metadata()
                self.connections += 1
        except ValueError:
            # gRPC's answer to a call on the channel that `leave` has just closed.
            if not self._left.is_set():
                raise

    def _follow(self, updates: "_Updates") -> bool:
        """Renews until the stream ends. False if the controller no longer knows this rank."""
        try:
            for update in updates:
                self._take(update)
                with contextlib.suppress(grpc.RpcError):
                    self._stub.Renew(self._lease_with_report(), timeout=_SHORT_CALL_SECONDS)
        except grpc.RpcError as failure:
            return cast(grpc.Call, failure).code() != grpc.StatusCode.FAILED_PRECONDITION
        return True

    def _lease_with_report(self) -> pb.Lease:
        lease = pb.Lease()
        lease.CopyFrom(self._lease)
        with self._callback_lock:
            if self._reporter is not None and not self._left.is_set():
                lease.report.CopyFrom(self._reporter())
        return lease

    def _take(self, update: pb.MemberUpdate) -> None:
        self.slots = update.slots
        lost = frozenset(update.lost)
        with self._callback_lock:
            changed, self._lost = lost != self._lost, lost
            if changed and self._callback is not None and not self._left.is_set():
                self._callback(lost)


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
) -> Membership:
    """Joins `job`, and returns once all its ranks have joined and its tree is installed."""
    check_join(
        job=job,
        rank=rank,
        size=size,
        priority=priority,
        quota=quota,
        window=window,
        guarantee=guarantee,
    )
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as on_failure:
        # Closing the channel ends the stream, which withdraws the rank.
        channel = on_failure.enter_context(open_channel(controller))
        datagrams = on_failure.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        stub = ControllerStub(channel)
        try:
            fabric = stub.GetFabric(pb.Empty(), timeout=min(timeout, _FIRST_CALL_SECONDS))
            request = pb.JoinRequest(
                job=job,
                rank=rank,
                size=size,
                host=_bind(datagrams, fabric.hosts, host),
                udp_port=datagrams.getsockname()[1],
                priority=0 if priority == AUTO else priority,
                automatic_priority=priority == AUTO,
                guarantee=guarantee,
                quota=quota,
                window=window,
                key=secrets.token_bytes(_KEY_BYTES),
            )
            updates = stub.Join(request)
            first = _admission(updates, job, deadline, timeout)
        except grpc.RpcError as failure:
            raise error_of(failure, controller) from None
        _connect(datagrams, first.admission)
        membership = Membership(channel, updates, first, request, datagrams)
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
        if not host.local:
            with contextlib.suppress(OSError):
                datagrams.bind((host.ip, 0))
                return host.name
    if any(host.local for host in candidates):
        datagrams.bind((_LOOPBACK, 0))
        return name
    if name is None:
        raise InputError("this machine has the address of none of the fabric's hosts")
    raise InputError(f"this machine does not have {candidates[0].ip}, the address of host {name}")


def _admission(updates: "_Updates", job: str, deadline: float, timeout: float) -> pb.MemberUpdate:
    """Waits for the update that admits this rank."""
    # The stream outlives this wait, so it cannot carry the deadline itself.
    alarm = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), updates.cancel)
    alarm.daemon = True
    alarm.start()
    obstacle = "the controller did not answer"
    try:
        for update in updates:
            if update.HasField("admission"):
                return update
            absent = name_ranks(update.absent)
            obstacle = f"{absent} did not join" if absent else update.obstacle
    except grpc.RpcError:
        if time.monotonic() >= deadline:
            message = f"job {job!r} did not start within {timeout:g} s: {obstacle}"
            raise DeadlineError(message) from None
        if updates.code() != grpc.StatusCode.UNAVAILABLE:
            raise
    finally:
        alarm.cancel()
    raise ControllerError(f"the controller stopped before job {job!r} started")


def _connect(datagrams: socket.socket, admission: pb.Admission) -> None:
    try:
        datagrams.connect((admission.peer_ip, admission.peer_port))
    except OSError as error:
        raise InputError(
            f"host {admission.host} cannot reach the fabric at {admission.peer_ip}: "
            f"{error.strerror}"
        ) from None
