"""Calls in progress."""

import math
import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from wiresum import _arguments
from wiresum._errors import DeadlineError, Error

T = TypeVar("T")


class Progress(Protocol):
    """A `Posting`, or a call on a device that is on its way to becoming some."""

    number: int
    is_collective: bool

    def wait(self, timeout: float, awaited: bool = True) -> bool: ...
    def finish(self) -> None: ...
    def set_timeout(self, seconds: float) -> None: ...
    def peer(self) -> int: ...


class Work(Generic[T]):
    """A call in progress, as `iallreduce` and the other non-blocking calls return it.

    The transfer goes on whether or not anyone waits, and any thread may wait. Do not read or change
    the call's tensors until `wait` has returned.

    Example:
        work = comm.iallreduce(gradient)
        ...  # Compute something else meanwhile.
        work.wait()
    """

    def __init__(self, value: T, posting: Progress, check: Callable[[], None]) -> None:
        self._value = value
        self._posting = posting
        self._check = check
        self._is_finished = False
        self._error: Error | None = None
        self._lock = threading.Lock()

    def done(self) -> bool:
        """Returns whether the call has ended, even with an error. Never blocks."""
        return self._settle(0.0)

    def wait(self, timeout: float | None = None) -> T:
        """Waits for the call to end, and returns what its blocking form returns.

        The communicator's timeout always applies. For a send or a receive, it starts with this
        wait.

        Args:
            timeout: The most seconds to wait this time. The call goes on if they pass.

        Raises:
            DeadlineError: `timeout` has passed.
            Error: The call's own error, which every later `wait` raises again.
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
        self._posting.set_timeout(_arguments.seconds("timeout", seconds))

    def _settle(self, timeout: float, awaited: bool = True) -> bool:
        """Waits up to `timeout`, and says whether the call has ended. `wait` raises its error.

        Without `awaited`, this wait does not count towards a message's deadline.
        """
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
    """The `Work` that `irecv` returns, which also says who sent the message.

    Example:
        receipt = comm.irecv(x)  # From any rank.
        comm.send(x, dest=receipt.source)
    """

    @property
    def source(self) -> int:
        """The rank that sent the message. Reading it waits and raises as `wait` does."""
        self.wait()
        return self._posting.peer()
