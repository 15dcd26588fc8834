"""A collective in progress."""

import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from wiresum import _settings
from wiresum._engine import Operation
from wiresum._errors import DeadlineError, Error

T = TypeVar("T")


class Work(Generic[T]):
    """What a non-blocking call returns. Leave its tensor alone until `wait` has returned."""

    def __init__(
        self, value: T, operation: Operation, check: Callable[[], None], finish: Callable[[], None]
    ) -> None:
        self._value = value
        self._operation = operation
        self._check = check
        self._finish: Callable[[], None] | None = finish
        self._error: Error | None = None
        self._lock = threading.Lock()

    def done(self) -> bool:
        """Whether the collective has ended, well or badly. Never blocks."""
        return self._settle(0.0)

    def wait(self, timeout: float | None = None) -> T:
        """Returns the tensor once it holds the result, or raises the collective's error.

        The communicator's timeout always applies. If this shorter `timeout` passes first, it
        raises DeadlineError and the collective goes on.
        """
        limit = math.inf if timeout is None else _settings.seconds("timeout", timeout)
        if not self._settle(limit):
            raise DeadlineError(f"the collective is still running after {timeout:g} s")
        if self._error is not None:
            raise self._error
        return self._value

    def _settle(self, timeout: float) -> bool:
        self._check()
        if not self._operation.wait(timeout):
            return False
        with self._lock:
            if self._finish is not None:
                try:
                    self._finish()
                except Error as error:
                    self._error = error
                self._finish = None
        return True
