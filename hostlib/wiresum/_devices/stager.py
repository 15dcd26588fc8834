"""Queues a communicator's calls on a device, and posts them from a thread of its own."""

import itertools
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch

from wiresum._calls.posting import Poster, Posting
from wiresum._calls.steps import Call
from wiresum._calls.work import Progress, Work
from wiresum._devices.copies import DeviceBytes, copying, host_buffer, mark_stream
from wiresum._devices.pieces import Layout, Piece, handshake
from wiresum._errors import ClosedError, DeadlineError, Error, InputError
from wiresum._torch_backend import made_current
from wiresum.common.elements import Array

_PIECES_IN_FLIGHT = 4
_ALIGNMENT = 64
# An event cannot be waited for with a deadline, so it is polled, less often as time passes.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 20e-6, 1e-3
_IDLE_SECONDS = 5.0


class StagedCall:
    """A call that the stager's thread turns into one or more calls on the host."""

    def __init__(self, call: Call[Any], device: torch.device | None, number: int) -> None:
        self.number = number
        self.is_collective = number > 0
        self.call: Call[Any] | None = call
        self.device = device
        self.ready: Any = device and mark_stream(device)
        self.layout: Layout | None = None
        self.error: Error | None = None
        self.timeout: float | None = None
        self.is_posted = threading.Event()
        self._pieces: deque[Work[Any]] = deque()
        self._peer = 0
        self._lock = threading.Lock()

    def add(self, posting: Posting) -> Work[Any]:
        piece = Work(None, posting, lambda: None)
        with self._lock:
            if self.timeout:
                posting.set_timeout(self.timeout)
            self._pieces.append(piece)
        return piece

    def drop_finished(self) -> None:
        """Frees those pieces' buffers, and raises if one has failed."""
        while self._pieces and self._pieces[0].done():
            with self._lock:
                piece = self._pieces.popleft()
            piece.wait()

    def move_on(self, sequel: Callable[[], Call[Any]]) -> Call[Any] | None:
        """Waits for what has been posted. If that fails, it does on every rank, and all stop."""
        try:
            self.finish()
        except Error:
            return None
        call = sequel()
        self.device = _device_of(call)
        self.ready = self.device and mark_stream(self.device)
        return call

    def set_timeout(self, seconds: float) -> None:
        with self._lock:
            self.timeout = seconds
            for piece in self._pieces:
                piece._set_timeout(seconds)

    def wait(self, timeout: float, awaited: bool = True) -> bool:
        deadline = time.monotonic() + timeout
        if not self.is_posted.wait(min(timeout, threading.TIMEOUT_MAX)):
            return False
        pieces = self._pieces  # `finish` replaces it, and nothing changes it any more.
        return all(each._settle(max(deadline - time.monotonic(), 0), awaited) for each in pieces)

    def finish(self) -> None:
        """It is called again after Ctrl-C, so it keeps the pieces until the outcome is known."""
        try:
            self._complete()
        except Error as error:
            self.error = error
        if self.layout:
            self.layout.release()
        self.layout, self._pieces = None, deque()
        if self.error:
            raise self.error

    def peer(self) -> int:
        return self._peer

    def _complete(self) -> None:
        if self.error:
            return
        for piece in self._pieces:
            piece.wait()
            if not self.is_collective:
                self._peer = piece._posting.peer()
        if self.layout:
            self.layout.unpack()


class Stager:
    """Stands in front of the `Poster` once a communicator has met a device or a `sequel`.

    Calls reach the engine in the order in which they were made, so one on the host queues too
    while any is ahead of it. Messages have their own queue, and never wait for a collective.
    """

    def __init__(
        self,
        poster: Poster,
        rank: int,
        size: int,
        timeout: Callable[[], float],
        abort: Callable[[], None],
    ) -> None:
        self.collectives = 0
        self._poster, self._rank, self._size = poster, rank, size
        self._timeout, self._abort = timeout, abort
        self._collectives, self._messages = _Queue(self._stage), _Queue(self._stage)
        self._in_flight: deque[weakref.ref[Work[Any]]] = deque()
        self._is_stopped = False

    def post(self, call: Call[Any]) -> Progress:
        device = _device_of(call)
        queue = self._collectives if call.signature else self._messages
        if device is None and not call.sequel and queue.is_empty():
            return self._poster.post(call)
        number = max(self.collectives, self._poster.collectives) + 1 if call.signature else 0
        staged = StagedCall(call, device, number)
        self.collectives = max(self.collectives, number)
        queue.put(staged)
        return staged

    def flush(self) -> None:
        """Returns once the engine has every call. Each step on the way has a deadline."""
        self._collectives.join()
        self._messages.join()

    def stop(self) -> None:
        """Fails the calls that the engine does not have yet, and ends the threads."""
        self._is_stopped = True
        if not (self._collectives.is_empty() and self._messages.is_empty()):
            self._abort()
        self.flush()

    def _stage(self, staged: StagedCall) -> None:
        call, staged.call = staged.call, None
        assert call
        try:
            self._post(staged, call, is_piece=False)
            while call.sequel and (call := staged.move_on(call.sequel)):
                self._post(staged, call, is_piece=True)
        except Exception as error:
            # The other ranks go on with this call, so this one is out of step for good.
            self._abort()
            if staged.is_collective:
                self._poster.note_failed(staged.number)
            failure = Error(f"rank {self._rank} cannot use {staged.device or 'cpu'}: {error}")
            staged.error = error if isinstance(error, Error) else failure

    def _post(self, staged: StagedCall, call: Call[Any], is_piece: bool) -> None:
        if staged.device is None:
            staged.add(self._poster.post(call, is_piece))
        else:
            with made_current(staged.device):
                self._await_stream(staged)
                self._post_pieces(staged, call, staged.device, is_piece)

    def _await_stream(self, staged: StagedCall) -> None:
        """Until then the inputs are not written, and the outputs' memory may have another use."""
        start = time.monotonic()
        while not staged.ready.query():
            waited, limit = time.monotonic() - start, staged.timeout or self._timeout()
            if self._is_stopped:
                raise ClosedError("the communicator was closed before the call could start")
            if waited > limit:
                raise DeadlineError(
                    f"rank {self._rank} waited {limit:g} s for {staged.device} to finish the work "
                    "that was queued before this call"
                )
            time.sleep(min(max(waited / 16, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS))

    def _post_pieces(
        self, staged: StagedCall, call: Call[Any], device: torch.device, is_piece: bool
    ) -> None:
        first = handshake(call)
        agreement = first and staged.add(self._poster.post(first, is_piece))
        with copying(device):
            layout = staged.layout = Layout(call, device, self._rank, self._size)
            pieces = list(layout.pieces()) if first else [layout.whole()]
        for piece in pieces:
            if staged.is_collective:
                self._make_room()
            # A message may stay pending for ever, and must not keep a slab meanwhile.
            on_host = _copy_out(piece, device, pinned=staged.is_collective)
            if agreement and agreement._settle(math.inf) and agreement._error:
                return  # Every rank has this error, so all stay in step.
            staged.drop_finished()
            work = staged.add(self._poster.post(on_host, is_piece or bool(first)))
            if staged.is_collective:
                self._in_flight.append(weakref.ref(work))

    def _make_room(self) -> None:
        """Settling a piece copies its result back, while later ones are on the wire."""
        while len(self._in_flight) >= _PIECES_IN_FLIGHT:
            if oldest := self._in_flight.popleft()():
                oldest._settle(math.inf)


class _Queue:
    """Its thread ends when idle, so that a thousand subgroups do not keep a thousand threads."""

    def __init__(self, stage: Callable[[StagedCall], None]) -> None:
        self._stage = stage
        self._calls: deque[StagedCall] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_joined = False

    def is_empty(self) -> bool:
        return not self._calls

    def put(self, staged: StagedCall) -> None:
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="wiresum-stager", daemon=True)
                thread.start()
                self._thread = thread
            self._calls.append(staged)
            self._changed.notify()

    def join(self) -> None:
        """A thread that is inside PyTorch when the interpreter ends aborts the process."""
        with self._changed:
            self._is_joined, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join()

    def _run(self) -> None:
        while self._await_call():
            self._stage(self._calls[0])
            self._calls.popleft().is_posted.set()

    def _await_call(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._calls or self._is_joined, _IDLE_SECONDS)
            if not self._calls:
                self._thread = None
            return bool(self._calls)


class _CopyBack:
    """Joins a call's outputs, and so runs when the call has ended well."""

    arrays = members = ()

    def __init__(self, device: torch.device, results: Sequence[tuple[DeviceBytes, Array]]) -> None:
        self.device = device
        self._results = results

    def write_back(self) -> None:
        with copying(self.device):
            for data, buffer in self._results:
                data.copy_from(buffer)


def _device_of(call: Call[Any]) -> torch.device | None:
    devices = {view.device for view in (*call.reads, *call.writes)}
    if len(devices) > 1:
        names = " and ".join(sorted(str(each or "cpu") for each in devices))
        raise InputError(f"a call's tensors must be on one device, not on {names}")
    return devices.pop() if devices else None


def _copy_out(piece: Piece, device: torch.device, pinned: bool) -> Call[Any]:
    """The piece as a call on the host, with its inputs there."""
    sizes = [operand.data.size for operand in piece.operands]
    *starts, end = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    with copying(device):
        whole = host_buffer(end, pinned)
        buffers = [whole[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        pairs = list(zip(piece.operands, buffers, strict=True))
        for operand, buffer in pairs:
            if operand.is_read:
                operand.data.copy_to(buffer)
    call = piece.describe(*buffers)
    results = [(operand.data, buffer) for operand, buffer in pairs if operand.is_written]
    return call._replace(writes=(*call.writes, _CopyBack(device, results)))
