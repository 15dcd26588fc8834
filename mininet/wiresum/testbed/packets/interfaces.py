"""Reads the frames on a switch's interfaces under Mininet, for a switch with no tap of its own."""

import socket
import struct
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial

from wiresum import Error
from wiresum.softswitch.tap import Frame
from wiresum.testbed.network.entering import open_inside

_ETH_P_ALL = 3
_SOL_PACKET, _PACKET_STATISTICS = 263, 6
_SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 33, 35
_BUFFER_BYTES = 16 << 20
_LONGEST_FRAME = 65535
_TIME = struct.Struct("@ll")
_STATISTICS = struct.Struct("@II")


class Interfaces:
    """Like a `Tap`. `names` has each port's interface, in the namespace of process `namespace`."""

    def __init__(self, namespace: int, names: Mapping[int, str]) -> None:
        self._early: list[Frame] = []
        with ExitStack() as stack:
            try:
                self._sockets = {
                    port: stack.enter_context(open_inside(namespace, partial(_listen, name)))
                    for port, name in names.items()
                }
            except OSError as error:
                raise Error(f"cannot listen on the switch's interfaces: {error}") from None
            self._resources = stack.pop_all()

    def take(self) -> tuple[list[Frame], int]:
        """The frames since the last call, and how many the kernel had no room for."""
        # Later frames wait for the next call, since another port may yet have earlier ones.
        now, frames, missed = time.time_ns(), self._early, 0
        for port, listener in self._sockets.items():
            with suppress(BlockingIOError):
                frames.append(_receive(port, listener))
                while frames[-1].nanoseconds <= now:
                    frames.append(_receive(port, listener))
            counts = listener.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, _STATISTICS.size)
            missed += _STATISTICS.unpack(counts)[1]
        self._early = [frame for frame in frames if frame.nanoseconds > now]
        return sorted(frame for frame in frames if frame.nanoseconds <= now), missed

    def close(self) -> None:
        self._resources.close()


def _listen(interface: str) -> socket.socket:
    with ExitStack() as stack:
        # With no protocol until it is bound, it takes nothing from other interfaces.
        listener = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        try:
            listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        except PermissionError:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        listener.bind((interface, _ETH_P_ALL))
        stack.pop_all()
    return listener


def _receive(port: int, listener: socket.socket) -> Frame:
    content, extras, _, address = listener.recvmsg(_LONGEST_FRAME, socket.CMSG_SPACE(_TIME.size))
    seconds, nanoseconds = _TIME.unpack(extras[0][2])
    return Frame(seconds * 10**9 + nanoseconds, port, address[2] == socket.PACKET_OUTGOING, content)
