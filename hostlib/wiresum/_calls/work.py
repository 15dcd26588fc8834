"""Calls in progress."""

import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from wiresum import _arguments
from wiresum._calls.posting import Posting
from wiresum._errors import DeadlineError, Error

T = TypeVar("T")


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

        The communicator's timeout always applies; for a send or a receive it starts with this wait.
        If this shorter `timeout` passes first, it raises DeadlineError and the call goes on.
        """
        limit = math.inf if timeout is None else _arguments.seconds("timeout", timeout)
        if not self._settle(limit):
            raise DeadlineError(f"the call is still running after {limit:g} s")
        if self._error is not None:
            raise self._error
        return self._value

    def _set_timeout(self, seconds: float) -> None:
        """Replaces the communicator's timeout for this call, with a longer or a shorter one."""
        self._check()
        self._posting.operations[0].set_timeout(_arguments.seconds("timeout", seconds))

    def _settle(self, timeout: float, awaited: bool = True) -> bool:
        if self._is_finished:
            return True
        self._check()
        if not self._posting.wait(timeout, awaited):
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
