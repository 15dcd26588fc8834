"""Sets up the memory that the ranks of a domain share. native/io/rings.h says how it is used.

Before it joins, each rank listens on an abstract Unix socket that is named after its UDP address.
Once the controller has formed the domains, the first rank of each makes the memory and everybody's
doorbell, and posts their descriptors to the others. None of this has a name in any file system, so
it goes with the last process that holds it.
"""

import array
import contextlib
import errno
import hashlib
import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wiresum._errors import ControllerError, DeadlineError, Error, PeerError
from wiresum.common import memory_files
from wiresum.rpc import controller_pb2 as pb

_BYTES_FOR_EACH_RANK = 4 << 20
_LEAST_RING_BYTES = 512 << 10
_CREDENTIALS = struct.Struct("iII")
_EPOCH = struct.Struct("!I")
_LONGEST_SLEEP_SECONDS = 3600.0


class SharedMemory(NamedTuple):
    """A session's descriptors. A seat is the position that a rank had in its domain in `init`."""

    machine: bytes  # What subgroups give the controller. Only those with this memory have it.
    ports: tuple[int, ...]  # By seat.
    own_seat: int
    descriptors: tuple[int, ...]  # The memory, and then each seat's doorbell.

    def for_engine(self) -> tuple[int, tuple[int, ...], int]:
        return self.descriptors[0], self.descriptors[1:], self.own_seat

    def seats(self, ports: Sequence[int]) -> bytes:
        if not set(ports) <= set(self.ports):
            raise ControllerError("the controller has grouped ranks that share no memory")
        return bytes(map(self.ports.index, ports))

    def close(self) -> None:
        _close(self.descriptors)


class Mailbox:
    """Where a rank gets its domain's descriptors. Close it after `share`.

    Ranks on one host can share if they have the same `machine`, and it is not empty.
    """

    def __init__(self, ip: str, port: int) -> None:
        self._ip, self._port = ip, port
        self._sockets = contextlib.ExitStack()
        try:
            _close(_make_descriptors(2, _LEAST_RING_BYTES))  # A sandbox may forbid them.
            self._listener = self._sockets.enter_context(_unix_socket())
            self._listener.bind(self._address(port))
            self._listener.listen(socket.SOMAXCONN)
            self.machine = _describe_machine(ip)
        except OSError:
            self.machine = b""

    def close(self) -> None:
        self._sockets.close()

    def share(self, admission: pb.Admission, rank: int, timeout: float) -> SharedMemory:
        """Only the first rank is waited for. The first call names any other that has died."""
        ports, domain = tuple(admission.local_ports), admission.domains[rank]
        first, letter = admission.domains.index(domain), _EPOCH.pack(admission.epoch)
        try:
            if rank == first:
                descriptors = self._make_and_post(ports, letter, _ring_bytes(admission))
            else:
                descriptors = self._collect(ports, letter, first, timeout)
        except Error:
            raise  # Some of these are OSErrors too.
        except OSError as error:
            raise Error(
                f"rank {rank} cannot share memory with the other ranks on its host: "
                f"{error.strerror}. WIRESUM_SHARED_MEMORY=0 does without it"
            ) from None
        return SharedMemory(letter + bytes([domain]), ports, ports.index(self._port), descriptors)

    def _address(self, port: int) -> str:
        return f"\0wiresum-{self._ip}-{port}"

    def _make_and_post(
        self, ports: Sequence[int], letter: bytes, ring_bytes: int
    ) -> tuple[int, ...]:
        descriptors = _make_descriptors(len(ports), ring_bytes)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
        try:
            for port in ports[1:]:
                with _unix_socket() as peer, contextlib.suppress(ConnectionError):
                    peer.connect(self._address(port))
                    if _is_same_user(peer):
                        peer.sendmsg([letter], rights, socket.MSG_NOSIGNAL)
        except BaseException:
            _close(descriptors)
            raise
        return descriptors

    def _collect(
        self, ports: Sequence[int], letter: bytes, first: int, timeout: float
    ) -> tuple[int, ...]:
        deadline = time.monotonic() + timeout
        # Nobody accepts this connection. It breaks when the first rank's mailbox closes.
        lifeline = self._sockets.enter_context(_unix_socket())
        try:
            lifeline.connect(self._address(ports[0]))
            is_gone = False
        except ConnectionError:
            is_gone = True
        while time.monotonic() < deadline:
            try:
                visitor, _ = self._listener.accept()
            except BlockingIOError:
                if is_gone:
                    raise PeerError(f"rank {first} died or left as the job started") from None
                is_gone = lifeline.fileno() in _wait_for([self._listener, lifeline], deadline)
                continue
            with visitor:
                is_welcome = _is_same_user(visitor) and _wait_for([visitor], deadline)
                if is_welcome and (descriptors := _open_letter(visitor, letter, 1 + len(ports))):
                    return descriptors
        raise DeadlineError(
            f"rank {first} did not share its memory within {timeout:g} s: it may be stopped"
        )


def _describe_machine(ip: str) -> bytes:
    """What two processes must have in common to reach and to trust each other's mailboxes."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    namespaces = [Path("/proc/thread-self/ns", kind) for kind in ("net", "user")]
    numbers = [path.stat().st_ino for path in namespaces if path.exists()]
    return hashlib.sha256(repr((boot, numbers, os.geteuid(), ip)).encode()).digest()[:16]


def _ring_bytes(admission: pb.Admission) -> int:
    """A network's round trip needs room. Without one, rings that stay in the cache are faster."""
    if not any(admission.domains):
        return _LEAST_RING_BYTES
    share = _BYTES_FOR_EACH_RANK // len(admission.local_ports)
    return max(share, _LEAST_RING_BYTES) * (2 if admission.blocks > 1 else 1)


def _make_descriptors(seats: int, ring_bytes: int) -> tuple[int, ...]:
    made = [memory_files.create("wiresum")]
    try:
        memory_files.fix_size(made[0], seats * (seats - 1) * ring_bytes)
        while len(made) <= seats:
            made.append(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
    except BaseException:
        _close(made)
        raise
    return tuple(made)


def _open_letter(visitor: socket.socket, letter: bytes, count: int) -> tuple[int, ...]:
    """The descriptors that came with `letter`, or none if the visitor brought something else."""
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(count * descriptors.itemsize)
    text, parts, _, _ = visitor.recvmsg(len(letter) + 1, room, socket.MSG_CMSG_CLOEXEC)
    for _, _, numbers in parts:
        descriptors.frombytes(numbers)
    if text == letter and len(descriptors) == count:
        return tuple(descriptors)
    _close(descriptors)
    if text == letter:  # The kernel leaves out those for which this process has no room.
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return ()


def _unix_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)


def _is_same_user(peer: socket.socket) -> bool:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def _wait_for(sockets: Sequence[socket.socket], deadline: float) -> list[int]:
    """The descriptors of those that can be read, or have broken."""
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_SLEEP_SECONDS)
    return [descriptor for descriptor, _ in poller.poll(1000 * seconds)]


def _close(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
