"""Lines of text over a socket, each within a deadline."""

import select
import socket
import time

_READ_BYTES = 1 << 16
_LONGEST_LINE = 64 << 20
_LONGEST_POLL_SECONDS = 3600.0


class Lines:
    """It leaves the socket's mode alone, since a launcher's socket is shared with MPI.

    Its methods raise TimeoutError, or ConnectionError once the other end has closed.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._unread = bytearray()

    def send(self, line: str, timeout: float) -> None:
        deadline, unsent = time.monotonic() + timeout, memoryview(f"{line}\n".encode())
        while unsent:
            self._await(select.POLLOUT, deadline)
            unsent = unsent[self.socket.send(unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL) :]

    def receive(self, timeout: float) -> str:
        """What has come of an unfinished line is kept for the next call."""
        deadline = time.monotonic() + timeout
        while (end := self._unread.find(b"\n")) < 0:
            self._await(select.POLLIN, deadline)
            piece = self.socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
            if not piece or len(self._unread) > _LONGEST_LINE:
                raise ConnectionResetError("the connection closed")
            self._unread += piece
        line = self._unread[:end].decode(errors="replace")
        del self._unread[: end + 1]
        return line

    def _await(self, event: int, deadline: float) -> None:
        poller = select.poll()
        poller.register(self.socket, event)
        while True:
            left = max(deadline - time.monotonic(), 0)
            if poller.poll(1000 * min(left, _LONGEST_POLL_SECONDS)):
                return
            if not left:
                raise TimeoutError("no answer in time")
