"""What a rank tells the controller of its own speed, for `wiresum explain` and `timeline`."""

import array
import contextlib
import fcntl
import socket
import termios
import threading
import time

from wiresum._engine import Engine, thread_times
from wiresum.rpc import controller_pb2 as pb

_FRESH_SECONDS = 0.02  # A process's subgroups all report at once.
# A timeline of more would be unreadable, and a large job's calls would flood the controller.
_RANKS_WITH_SPANS = 32


class VitalsReader:
    """Adds to each engine's own figures those of the process and the socket that they share."""

    def __init__(self, datagrams: socket.socket) -> None:
        self._socket = datagrams
        self._lock = threading.Lock()
        self._read_at = 0.0
        self._threads: dict[int, tuple[float, float]] = {}
        self._ran = self._waited = 0.0

    def read(self, engine: Engine, rank: int) -> pb.Vitals:
        """Each span of the engine's journal is given only once."""
        vitals = pb.Vitals(**engine.take_vitals(), unsent=self._unsent())
        if rank >= _RANKS_WITH_SPANS:
            vitals.ClearField("spans")
        with self._lock:
            self._read_threads()
            if self._ran:  # Some kernels keep no such times.
                vitals.running, vitals.stalled = self._ran, self._waited
        return vitals

    def _unsent(self) -> int:
        """A datagram counts against its socket until it has left the interface's queue."""
        count = array.array("i", [0])
        with contextlib.suppress(OSError, ValueError):
            fcntl.ioctl(self._socket, termios.TIOCOUTQ, count)
        return count[0]

    def _read_threads(self) -> None:
        """Any thread may compute or serve the engine, so each period counts the worst off."""
        if time.monotonic() - self._read_at < _FRESH_SECONDS:
            return
        earlier, self._read_at = self._threads, time.monotonic()
        self._threads = {thread: (ran, waited) for thread, ran, waited in thread_times()}
        pairs = [(now, earlier.get(thread, (0, 0))) for thread, now in self._threads.items()]
        self._ran += max([0, *(now[0] - then[0] for now, then in pairs)])
        self._waited += max([0, *(now[1] - then[1] for now, then in pairs)])
