"""What a communicator shares with its subgroups: a socket, a channel and a thread for leases."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterable, Sequence
from typing import Protocol, Self

import grpc

from wiresum._errors import ClosedError
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub

_SHORT_CALL_SECONDS = 2.0
_RETRY_SECONDS = 0.5
# Both keep a request well below the controller's limit.
_LEASES_IN_A_CALL = 256
_RECEIPTS_IN_A_CALL = 16


class Leaseholder(Protocol):
    epoch: int

    def renewal(self, *, with_receipt: bool) -> pb.Lease: ...
    def take(self, update: pb.MemberUpdate, *, is_first: bool) -> None: ...


class Session:
    """It has one user when it is made, and closes when the last has called `release`."""

    def __init__(self, controller: str) -> None:
        with contextlib.ExitStack() as resources:
            self.stub = ControllerStub(resources.enter_context(open_channel(controller)))
            self.socket = resources.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            self._resources = resources.pop_all()
        self.controller = controller
        self.process = os.getpid()
        self._lock = threading.RLock()
        self._users = 1
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._key = b""  # Empty while there is no stream.
        self._holders: dict[int, Leaseholder] = {}  # by epoch
        self._uncarried: set[int] = set()  # The epochs of which the stream has yet to bring news.
        self._departures: list[pb.Lease] = []  # The controller has yet to hear of these.

    def acquire(self) -> Self:
        with self._lock:
            if not self._users:
                raise ClosedError("the communicator is closed")
            self._users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
        self._closed.set()
        self._resources.close()

    def hold(self, holder: Leaseholder) -> None:
        """Keeps a lease until `give_up`."""
        with self._lock:
            self._holders[holder.epoch] = holder
            self._uncarried.add(holder.epoch)
            if self._thread is None:
                thread = threading.Thread(target=self._attend, name="wiresum-lease", daemon=True)
                thread.start()
                self._thread = thread

    def give_up(self, lease: pb.Lease) -> None:
        """Waits for an absent controller once, not once for each of a thousand subgroups."""
        with self._lock:
            self._holders.pop(lease.epoch, None)
            self._uncarried.discard(lease.epoch)
            is_absent = bool(self._departures)
        if is_absent or not self._leave(lease):
            with self._lock:
                self._departures.append(lease)

    def renew(self, epochs: Iterable[int]) -> None:
        """What fails is done again after the stream's next update."""
        with self._lock:
            key = self._key
            holders = [self._holders[epoch] for epoch in epochs if epoch in self._holders]
        if not key:
            return
        with contextlib.suppress(grpc.RpcError):
            # A controller that has forgotten a job restores it from a receipt.
            forgotten = self._send_renewals(key, holders, with_receipt=False)
            for holder in self._send_renewals(key, forgotten, with_receipt=True):
                with self._lock:
                    self._holders.pop(holder.epoch, None)
                    self._uncarried.discard(holder.epoch)

    def _send_renewals(
        self, key: bytes, holders: Sequence[Leaseholder], *, with_receipt: bool
    ) -> list[Leaseholder]:
        """Returns those that the controller refused."""
        refused: set[int] = set()
        step = _RECEIPTS_IN_A_CALL if with_receipt else _LEASES_IN_A_CALL
        for start in range(0, len(holders), step):
            leases = [each.renewal(with_receipt=with_receipt) for each in holders[start:][:step]]
            request = pb.Renewals(session=key, leases=leases)
            refused.update(self.stub.RenewAll(request, timeout=_SHORT_CALL_SECONDS).epochs)
        return [holder for holder in holders if holder.epoch in refused]

    def _leave(self, lease: pb.Lease) -> bool:
        """Whether the controller answered."""
        try:
            # It may be back from a restart that the channel has yet to notice.
            self.stub.Leave(lease, timeout=_SHORT_CALL_SECONDS, wait_for_ready=True)
        except grpc.RpcError as failure:
            return failure.code() == grpc.StatusCode.FAILED_PRECONDITION
        return True

    def _attend(self) -> None:
        try:
            while True:
                with contextlib.suppress(grpc.RpcError):
                    for news in self.stub.Attend(pb.Empty(), wait_for_ready=True):
                        self._take(news)
                with self._lock:
                    self._key = b""
                    self._uncarried = set(self._holders)
                if self._closed.wait(_RETRY_SECONDS):
                    return
        except ValueError:
            # gRPC's answer to a call on the channel that `release` has just closed.
            if not self._closed.is_set():
                raise

    def _take(self, news: pb.SessionUpdate) -> None:
        for epoch, update in news.updates.items():
            with self._lock:
                holder, is_first = self._holders.get(epoch), epoch in self._uncarried
                self._uncarried.discard(epoch)
            if holder is not None:
                holder.take(update, is_first=is_first)
        with self._lock:
            self._key = news.session or self._key
            self._uncarried.update(epoch for epoch in news.ended if epoch in self._holders)
            due = self._uncarried.union(news.updates)
        self.renew(due)
        while self._departures and self._leave(self._departures[0]):
            del self._departures[0]
