"""Completes the futures of calls that nobody is waiting for."""

import heapq
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import torch
from torch.futures import Future

# How often the watcher looks at messages, and at a callback that is taking long.
_TICK = 0.005
_MESSAGES_PER_TICK = 64
_STALLED_SECONDS = 0.02


class Promise(Protocol):
    number: int | None

    def settle(self, limit: float = ...) -> bool: ...
    def complete_future(self) -> None: ...


class Completer:
    """One thread watches the calls, and another runs their futures' callbacks in order.

    A callback may wait for another future, so the watcher starts one more runner whenever all are
    stalled. Runners but one end when they have nothing to do.
    """

    def __init__(self) -> None:
        self._collectives: list[tuple[int, Promise]] = []  # A heap: the oldest ends first.
        self._messages: deque[Promise] = deque()
        self._ended: deque[Promise] = deque()
        self._threads: set[threading.Thread] = set()
        self._lock = threading.RLock()
        self._to_watch = threading.Condition(self._lock)
        self._to_run = threading.Condition(self._lock)
        self._is_watched = self._has_idle_runner = self._is_closed = False
        self._stalls_at = 0.0

    def add(self, call: Promise) -> None:
        with self._lock:
            if call.number is None:
                self._messages.append(call)
            else:
                heapq.heappush(self._collectives, (call.number, call))
            if threading.current_thread() in self._threads:
                self._stalls_at = 0.0  # A callback that asks for a future is about to wait for it.
            if not self._is_watched:
                self._is_watched = True
                self._start(self._watch)
            self._to_watch.notify()

    def close(self, timeout: float) -> None:
        """A thread that is inside PyTorch when the interpreter ends aborts the process."""
        with self._lock:
            self._is_closed = True
            self._to_watch.notify()
            self._to_run.notify_all()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with self._lock:
                others = self._threads - {threading.current_thread()}
            if not others:
                return
            others.pop().join(deadline - time.monotonic())

    def _start(self, loop: Callable[[], None]) -> None:
        def run() -> None:
            try:
                loop()
            finally:
                with self._lock:
                    self._threads.remove(thread)

        thread = threading.Thread(target=run, name="wiresum-futures", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _watch(self) -> None:
        while self._await_calls():
            has_moved = self._look_at_messages()
            if self._collectives:
                self._look_at_oldest_collective(0.0 if has_moved else _TICK)
            elif not has_moved:
                with self._lock:
                    if not self._collectives:
                        self._to_watch.wait(_TICK)
            self._wake_runner()

    def _await_calls(self) -> bool:
        with self._lock:
            while not (self._collectives or self._messages or self._ended):
                if self._is_closed:
                    self._is_watched = False
                    return False
                self._to_watch.wait()
            return True

    def _look_at_messages(self) -> bool:
        """They end in any order. Looking at a few each time keeps many from costing more."""
        has_moved = False
        for _ in range(min(len(self._messages), _MESSAGES_PER_TICK)):
            call = self._messages.popleft()
            has_ended = call.settle()
            (self._ended if has_ended else self._messages).append(call)
            has_moved |= has_ended
        return has_moved

    def _look_at_oldest_collective(self, limit: float) -> None:
        with self._lock:
            entry = heapq.heappop(self._collectives)
        if entry[1].settle(limit):
            self._ended.append(entry[1])
        else:
            with self._lock:
                heapq.heappush(self._collectives, entry)

    def _wake_runner(self) -> None:
        with self._lock:
            if self._ended and self._has_idle_runner:
                self._to_run.notify()
            elif self._ended and time.monotonic() >= self._stalls_at:
                self._stalls_at = math.inf  # Until it has taken a call.
                self._start(self._run)

    def _run(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            while not self._ended:
                if self._has_idle_runner or self._is_closed:
                    self._stalls_at = 0.0
                    return False
                self._has_idle_runner = True
                self._to_run.wait()
                self._has_idle_runner = False
            call = self._ended.popleft()
            self._stalls_at = time.monotonic() + _STALLED_SECONDS
        call.complete_future()
        return True


def for_caller(future: Future[Any], outputs: list[torch.Tensor]) -> Future[Any]:
    """DDP's built-in float16 hook needs a future whose C++ type is a list of tensors.

    Only TorchScript can make one, and it runs the callbacks on PyTorch's few threads, so callers
    in Python keep `future`.
    """
    if len(outputs) != 1 or outputs[0].dtype != torch.float16:
        return future
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
        frame = frame.f_back
    if "get_future" in frame.f_code.co_names:
        return future
    typed: Future[Any] = _script().start(future, outputs)
    return typed


@cache
def _script() -> Any:
    return torch._C.CompilationUnit(
        """
def after(future: Future[Any], tensors: List[Tensor]) -> List[Tensor]:
    torch.wait(future)
    return tensors

def start(future: Future[Any], tensors: List[Tensor]) -> Future[List[Tensor]]:
    return torch.jit._fork(after, future, tensors)
"""
    )
