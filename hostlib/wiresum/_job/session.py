"""What a communicator shares with its subgroups: a socket, memory, a channel and a thread.

The thread keeps one stream open to the controller. Renewing a lease subscribes the stream to that
job's updates, and each update prompts the next renewal. If the stream closes without a `Leave`, the
controller takes all its ranks for dead.
"""

import contextlib
import os
import socket as sockets
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, Self

import grpc

from wiresum._errors import ClosedError, ControllerError
from wiresum._job.shared_memory import SharedMemory
from wiresum._job.vitals import VitalsReader
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import is_local, open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.limits import MAX_REQUEST_BYTES

_SHORT_CALL_SECONDS = 2.0
_RETRY_SECONDS = 0.5
_SILENCE_SECONDS = 10.0  # A live controller sends updates more often.
_LEASES_PER_CALL = 256
_RECEIPTS_PER_CALL = 4
_BYTES_PER_CALL = MAX_REQUEST_BYTES // 2


class Leaseholder(Protocol):
    """What a session needs of a membership."""

    epoch: int

    def renewal(self, *, with_receipt: bool) -> pb.Lease: ...
    def apply_update(self, update: pb.MemberUpdate, *, is_first: bool) -> None: ...


class Session:
    """It counts its users. It starts with one, and closes when the last has called `release`."""

    # From `adopt_socket` on.
    socket: sockets.socket
    vitals: VitalsReader

    def __init__(self, controller: str, timeout: float) -> None:
        self._resources = contextlib.ExitStack()
        try:
            channel = self._resources.enter_context(open_channel(controller, timeout=timeout))
        except ControllerError as error:
            raise ControllerError(
                f"{error}; start it, or correct WIRESUM_CONTROLLER, or unset that to sum among "
                "the workers"
            ) from None
        self.stub = ControllerStub(channel)
        self.peer: pb.Peer | None = None
        self.controller = controller
        self.shared_memory: SharedMemory | None = None
        self.process = os.getpid()
        self._lock = threading.RLock()
        self._users = 1
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._heard = time.monotonic()
        self._key = b""  # Names the stream in renewals. It is empty while there is no stream.
        self._holders: dict[int, Leaseholder] = {}  # By epoch.
        self._unsubscribed: set[int] = set()  # Epochs for which this stream has brought no update.
        self._unsent_leaves: list[pb.Lease] = []  # Given up while the controller was unreachable.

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

    def adopt_socket(self, datagrams: sockets.socket, peer: pb.Peer | None = None) -> None:
        """`peer` is where others reach it on a routed network."""
        self.socket, self.peer = self._resources.enter_context(datagrams), peer
        self.vitals = VitalsReader(datagrams)

    def adopt(self, shared_memory: SharedMemory) -> None:
        """Keeps the memory open until the session closes."""
        self._resources.callback(shared_memory.close)
        self._resources.callback(_open_memory.discard, shared_memory)
        _open_memory.add(shared_memory)
        self.shared_memory = shared_memory

    def add_lease(self, holder: Leaseholder) -> None:
        """Renews the holder's lease until `remove_lease`."""
        with self._lock:
            self._holders[holder.epoch] = holder
            self._unsubscribed.add(holder.epoch)
            if self._thread is None:
                thread = threading.Thread(
                    target=self._follow_updates, name="wiresum-lease", daemon=True
                )
                thread.start()
                self._thread = thread
                if not is_local(self.controller):
                    threading.Thread(
                        target=self._break_silences, name="wiresum-silence", daemon=True
                    ).start()

    def remove_lease(self, lease: pb.Lease) -> None:
        """Tells the controller that the rank has left, now or once it can be reached.

        After one failure, later calls do not try, so closing many subgroups costs one timeout.
        """
        with self._lock:
            self._holders.pop(lease.epoch, None)
            self._unsubscribed.discard(lease.epoch)
            is_unreachable = bool(self._unsent_leaves)
        if is_unreachable or not self._leave(lease):
            with self._lock:
                self._unsent_leaves.append(lease)

    def renew(self, epochs: Iterable[int]) -> None:
        """Renews these jobs' leases. A failure is retried after the stream's next update."""
        with self._lock:
            key = self._key
            holders = [self._holders[epoch] for epoch in epochs if epoch in self._holders]
        if not key:
            return
        with contextlib.suppress(grpc.RpcError):
            # A receipt is the controller's signed record of a job. One that has lost its state
            # refuses a plain renewal, and restores the job from the receipt.
            forgotten = self._send_renewals(key, holders, with_receipt=False)
            for holder in self._send_renewals(key, forgotten, with_receipt=True):
                with self._lock:
                    self._holders.pop(holder.epoch, None)
                    self._unsubscribed.discard(holder.epoch)

    def _send_renewals(
        self, key: bytes, holders: Sequence[Leaseholder], *, with_receipt: bool
    ) -> list[Leaseholder]:
        """Returns the holders whose leases the controller refused."""
        refused: set[int] = set()
        most = _RECEIPTS_PER_CALL if with_receipt else _LEASES_PER_CALL
        for leases in _in_calls((h.renewal(with_receipt=with_receipt) for h in holders), most):
            request = pb.Renewals(session=key, leases=leases)
            refused.update(self.stub.RenewAll(request, timeout=_SHORT_CALL_SECONDS).epochs)
        return [holder for holder in holders if holder.epoch in refused]

    def _leave(self, lease: pb.Lease) -> bool:
        """Sends `Leave`, and returns whether the controller answered."""
        try:
            # Wait for the channel, which may not have noticed that a restarted controller is back.
            self.stub.Leave(lease, timeout=_SHORT_CALL_SECONDS, wait_for_ready=True)
        except grpc.RpcError as failure:
            return failure.code() == grpc.StatusCode.FAILED_PRECONDITION
        return True

    def _follow_updates(self) -> None:
        try:
            while True:
                with contextlib.suppress(grpc.RpcError):
                    for message in self.stub.Attend(pb.Empty(), wait_for_ready=True):
                        self._apply(message)
                with self._lock:
                    self._key = b""
                    self._unsubscribed = set(self._holders)
                if self._closed.wait(_RETRY_SECONDS):
                    return
        except ValueError:
            # gRPC raises this for a call on the channel that `release` has just closed.
            if not self._closed.is_set():
                raise

    def _break_silences(self) -> None:
        """A machine that has lost power closes no stream, but once back it resets one that speaks.

        Hanging up instead would make a controller that was only stopped take the ranks for dead.
        """
        with contextlib.suppress(ValueError):  # The channel has just been closed.
            while not self._closed.wait(_SILENCE_SECONDS / 2):
                if time.monotonic() - self._heard > _SILENCE_SECONDS:
                    with contextlib.suppress(grpc.RpcError):
                        self.stub.RenewAll(
                            pb.Renewals(session=self._key), timeout=_SHORT_CALL_SECONDS
                        )

    def _apply(self, message: pb.SessionUpdate) -> None:
        self._heard = time.monotonic()
        for epoch, update in message.updates.items():
            with self._lock:
                holder, is_first = self._holders.get(epoch), epoch in self._unsubscribed
                self._unsubscribed.discard(epoch)
            if holder is not None:
                holder.apply_update(update, is_first=is_first)
        with self._lock:
            self._key = message.session or self._key
            self._unsubscribed.update(epoch for epoch in message.ended if epoch in self._holders)
            due = self._unsubscribed.union(message.updates)
        self.renew(due)
        while self._unsent_leaves and self._leave(self._unsent_leaves[0]):
            del self._unsent_leaves[0]


def _in_calls(leases: Iterable[pb.Lease], most: int) -> Iterator[list[pb.Lease]]:
    """Keeps each request well below the controller's limit."""
    batch: list[pb.Lease] = []
    size = 0
    for lease in leases:
        if batch and (len(batch) == most or size + lease.ByteSize() > _BYTES_PER_CALL):
            yield batch
            batch, size = [], 0
        batch.append(lease)
        size += lease.ByteSize()
    if batch:
        yield batch


def _close_memory_in_child() -> None:
    """A child, such as a data loader, may outlive the ranks, and must not keep their memory."""
    while _open_memory:
        _open_memory.pop().close()


_open_memory: set[SharedMemory] = set()
os.register_at_fork(after_in_child=_close_memory_in_child)
