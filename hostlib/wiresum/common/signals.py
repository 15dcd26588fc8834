"""Lets a program that is told to stop finish its clean-up first."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """The signal numbered `signal` asked the program to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Raises Interrupted on the first SIGINT, SIGTERM or SIGHUP. For the main thread only.

    Later ones are ignored, so that they do not cut short the clean-up, which has deadlines.
    """
    stopping = False

    def interrupt(number: int, _frame: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise Interrupted(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup must keep working
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
