"""Lets a command keep what it has when a signal stops it."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from wiresum.common.signals import Interrupted, handling

KILLED_BY = 128  # Plus a signal's number, it is the exit status.


@contextmanager
def deferring_signals(
    numbers: Iterable[int], on_first: Callable[[], None] = lambda: None
) -> Iterator[list[int]]:
    """Only notes a first signal, so that the work so far can be kept. A second one interrupts."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            on_first()
        elif len(received) == 2:  # Later ones would cut the clean-up short.
            raise Interrupted(number)

    with handling((each for each in numbers if signal.getsignal(each) != signal.SIG_IGN), note):
        yield received
