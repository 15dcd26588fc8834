"""Calls in progress."""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from wiresum import _settings
from wiresum._errors import DeadlineError, Error
from wiresum._overlap import overlap
from wiresum._posting import Posting
from wiresum._steps import Call
from wiresum._tensors import Array

T = TypeVar("T")

_LEAST_WORTH_SWEEPING = 16


class Work(Generic[T]):
    """What a non-blocking call returns. Leave its tensors alone until `wait` has returned.

    The transfer goes on whether or not anyone waits, and any thread may wait.
    """

    def __init__(self, value: T, posting: Posting, check: Callable[[], None]) -> None:
        self._value = value
        self._posting = posting
        self._check = check
        self._is_finished = False
        self._error: Error | None = None
        self._lock = threading.Lock()

    def done(self) -> bool:
        """Whether the call has ended, well or badly. Never blocks."""
        return self._settle(0.0)

    def wait(self, timeout: float | None = None) -> T:
        """Returns what the blocking form returns, or raises its error.

        The communicator's timeout always applies. If this shorter `timeout` passes first, it
        raises DeadlineError and the call goes on.
        """
        limit = math.inf if timeout is None else _settings.seconds("timeout", timeout)
        return self._wait(limit)

    def _wait(self, limit: float, spent: float = 0.0) -> T:
        """`spent` seconds of the limit went on other calls."""
        if not self._settle(max(limit - spent, 0.0)):
            raise DeadlineError(f"the call is still running after {limit:g} s")
        if self._error is not None:
            raise self._error
        return self._value

    def _settle(self, timeout: float) -> bool:
        if self._is_finished:
            return True
        self._check()
        if not self._posting.wait(timeout):
            return False
        with self._lock:
            if not self._is_finished:
                try:
                    self._posting.finish()
                except Error as error:
                    self._error = error
                self._is_finished = True
        return True


class Receipt(Work[T]):
    """What `irecv` returns."""

    @property
    def source(self) -> int:
        """The rank that sent the message. Waits for it, as `wait` does."""
        self.wait()
        return self._posting.operations[0].peer()


class Backlog:
    """Keeps unfinished work alive, and keeps two calls from using the same memory at once."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Work[Any], Call[Any]]] = deque()
        self._sweep_at = _LEAST_WORTH_SWEEPING

    def add(self, work: Work[Any], call: Call[Any]) -> None:
        self._entries.append((work, call))

    def works(self) -> list[Work[Any]]:
        return [work for work, _ in self._entries]

    def obstacle(self, call: Call[Any]) -> Work[Any] | None:
        """Unfinished work that writes what `call` uses, or reads what it writes."""
        self.forget_finished()
        if not self._entries:
            return None
        reads, writes = _arrays(call)
        for entry in reversed(self._entries):
            work: Work[Any] = entry[0]
            if not work._is_finished:
                earlier_reads, earlier_writes = _arrays(entry[1])
                if overlap(earlier_writes, reads + writes) or overlap(earlier_reads, writes):
                    return work
        return None

    def forget_finished(self) -> None:
        while self._entries and self._entries[0][0].done():
            self._entries.popleft()
        # A receive may stay at the front for long, and must not hold on to all that follows it.
        if len(self._entries) >= self._sweep_at:
            self._entries = deque(entry for entry in self._entries if not entry[0].done())
            self._sweep_at = max(2 * len(self._entries), _LEAST_WORTH_SWEEPING)


def _arrays(call: Call[Any]) -> tuple[list[Array], list[Array]]:
    return (
        [array for view in call.reads for array in view.arrays],
        [array for view in call.writes for array in view.arrays],
    )
