"""The process that makes the C library's calls, through the Python API.

It runs as `python -m wiresum.clib.helper PROTOCOL COUNT`, and each communicator has a packet
socket to it. The first is its standard input, and starts with COUNT options, each NAME=VALUE and a
zero byte. They are not arguments, which every user can see, since one may be a secret.

A request is a JSON object. `call` names a collective, `subgroup`, `counter` or `close`. A
collective's `tensors` are each a first element and a count, in the block of shared memory at
`offset`, and its other keys are keyword arguments. A file that comes with a request is a
subgroup's socket, or else replaces the shared memory.

A reply is `REPLY` and an error's text. The first gives the rank and size, and then each request
gets one, in order. While one is owed, heartbeats show that this process is alive.
"""

import contextlib
import functools
import json
import mmap
import os
import queue
import socket
import struct
import sys
import threading
import typing
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import wiresum

PROTOCOL = "2"  # As in native/process.c.
REPLY = struct.Struct("=3q")  # A status and two values.
HEARTBEAT = -1
# The wiresum_status of include/wiresum.h. An error gets that of the first class that fits.
STATUSES: dict[type[Exception], int] = {
    wiresum.MismatchError: 3,
    wiresum.InputError: 2,
    wiresum.DeadlineError: 4,
    wiresum.PeerError: 5,
    wiresum.ControllerError: 6,
    wiresum.ClosedError: 7,
    Exception: 1,
}
_LONGEST_REQUEST = 16384
_HEARTBEAT_SECONDS = 0.5
_LEAVING_SECONDS = 3.0

# Waits for a call to end, and returns its value if it has one.
Answer = Callable[[], object]
Join = Callable[["Channel"], "wiresum.Communicator"]


class Helper:
    """Lives as long as the program does and has a communicator."""

    def __init__(self) -> None:
        self._channels: set[Channel] = set()
        self._finished = threading.Event()

    def open(self, file: int, join: Join) -> None:
        channel = Channel(self, socket.socket(fileno=file))
        self._channels.add(channel)

        def serve() -> None:
            try:
                channel.serve(join)
            finally:
                self._channels.remove(channel)
                if not self._channels:
                    self._finished.set()

        threading.Thread(target=serve, daemon=True).start()

    def watch(self, parent: int) -> None:
        # A forked child of the program may keep the sockets open after the program has ended.
        while not self._finished.wait(_HEARTBEAT_SECONDS) and os.getppid() == parent:
            # A channel that is still joining does not read, so only a heartbeat finds it given up.
            are_wanted = [channel.beat() for channel in self._channels.copy()]
            if not any(are_wanted):
                break
        for channel in self._channels.copy():
            channel.hang_up()
        self._finished.wait(_LEAVING_SECONDS)


class Channel:
    """Serves one communicator. One thread starts its calls, and another waits and replies."""

    def __init__(self, helper: Helper, connection: socket.socket) -> None:
        self._helper = helper
        self._socket = connection
        self._memory: mmap.mmap | bytearray = bytearray()
        self._answers: queue.SimpleQueue[Answer | None] = queue.SimpleQueue()
        self._asked = 1  # Joining is the first request.
        self._answered = 0

    def beat(self) -> bool:
        """False if the program turns out to have hung up."""
        try:
            if self._answered < self._asked:
                self._socket.send(REPLY.pack(HEARTBEAT, 0, 0), socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, ConnectionError)
        return True

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def converse(self, text: str) -> Any:
        """While joining: answers the program with `text`, and returns its next request's words."""
        self._reply(0, text=text)
        request = self._socket.recv(_LONGEST_REQUEST)
        self._asked += 1
        return json.loads(request)["words"]

    def serve(self, join: Join) -> None:
        with self._socket:
            try:
                comm = join(self)
            except Exception as error:
                self._refuse(error)
                return
            self._reply(0, comm.rank, comm.size)
            replier = threading.Thread(target=self._reply_in_order, daemon=True)
            replier.start()
            # An exception that leaves the communicator's block aborts its pending calls.
            with contextlib.suppress(EOFError, ConnectionError), comm:
                while self._take_request(comm):
                    pass
            self._answers.put(lambda: None)
            self._answers.put(None)
            replier.join()

    def _take_request(self, comm: "wiresum.Communicator") -> bool:
        """False if it was to close."""
        text, files, flags, _ = socket.recv_fds(self._socket, _LONGEST_REQUEST, 1)
        if not text:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            raise wiresum.Error("the helper process has too many open files")
        self._asked += 1
        request = json.loads(text)
        call, offset = request.pop("call"), request.pop("offset")
        if call == "close":
            return False
        if call == "subgroup":
            from wiresum.joining import labelled_subgroup

            self._helper.open(
                files[0],
                lambda _: labelled_subgroup(comm, request["ranks"], request.get("label", 0)),
            )
            self._answers.put(lambda: None)
        elif call == "counter":
            self._answers.put(lambda: _read_counter(comm, request["name"]))
        else:
            if files:
                self._memory = mmap.mmap(files[0], 0)
                os.close(files[0])
            self._answers.put(self._start(getattr(comm, f"i{call}"), offset, **request))
        return True

    def _start(
        self,
        collective: Callable[..., "wiresum.Work[Any]"],
        offset: int,
        type: str = "uint8",
        tensors: Sequence[tuple[int, int] | None] = (),
        **options: object,
    ) -> Answer:
        import numpy as np

        from wiresum.common.elements import BY_NAME

        dtype = BY_NAME[type].dtype if type in BY_NAME else np.dtype(type)
        arrays = [
            place and np.ndarray(place[1], dtype, self._memory, offset + place[0] * dtype.itemsize)
            for place in tensors
        ]
        try:
            return collective(*arrays, **options).wait
        except Exception as error:
            return functools.partial(_raise, error)

    def _reply_in_order(self) -> None:
        for answer in iter(self._answers.get, None):
            try:
                value = answer()
            except Exception as error:
                self._refuse(error)
            else:
                self._reply(0, value if isinstance(value, int) else 0)

    def _refuse(self, error: Exception) -> None:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        self._reply(status, text=str(error) if isinstance(error, wiresum.Error) else repr(error))

    def _reply(self, status: int, first: int = 0, second: int = 0, text: str = "") -> None:
        self._answered += 1
        packet = REPLY.pack(status, first, second) + text.encode(errors="backslashreplace")
        with contextlib.suppress(ConnectionError):
            self._socket.send(packet)


def _raise(error: Exception) -> NoReturn:
    raise error


def _read_counter(comm: "wiresum.Communicator", name: str) -> int:
    counters = comm.stats()
    if name not in counters:
        raise wiresum.InputError(f"no counter is named {name!r}")
    return counters[name]


def read_options(protocol: str, *counts: str) -> dict[str, Any]:
    """The arguments for `wiresum.init`, given those of this process."""
    if protocol != PROTOCOL:
        raise wiresum.Error(f"the C library is not of the wiresum that {sys.executable} has")
    from wiresum.rpc.access import shown

    options = [os.fsdecode(os.read(0, _LONGEST_REQUEST)[:-1]) for _ in range(int(counts[0]))]
    types = typing.get_type_hints(wiresum.init)
    del types["return"]
    arguments: dict[str, Any] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not equals or name not in types:
            raise wiresum.InputError(
                f"the option {shown(option)!r} is not name=value with one of {', '.join(types)}"
            )
        arguments[name] = value
        if str not in typing.get_args(types[name]):
            # `init` says what it wanted instead.
            with contextlib.suppress(ValueError, RecursionError):
                arguments[name] = json.loads(value)
    return arguments


def main(join: Join) -> None:
    parent = os.getppid()  # The program, or a script that stands for Python.
    # The program's pipes and sockets must close when it closes them.
    # The exception is MPICH's socket to its launcher, through which the ranks may have to meet.
    kept = int(number) if (number := os.getenv("PMI_FD", "")).isdecimal() else 0
    end = os.sysconf("SC_OPEN_MAX")
    os.closerange(3, min(max(kept, 3), end))
    os.closerange(min(max(kept + 1, 3), end), end)
    # NumPy is imported late, once this is set and the heartbeat has begun.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    helper = Helper()
    helper.open(0, join)
    helper.watch(parent)
    os._exit(0)  # A thread may still be joining.


if __name__ == "__main__":
    main(lambda _: wiresum.init(**read_options(*sys.argv[1:])))
