"""Lets a program that is told to stop finish its clean-up first."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager


class Interrupted(KeyboardInterrupt):
    """The signal numbered `signal` asked the program to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Gives these signals to `handler` for the length of a block. For the main thread only."""
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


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
    with handling(numbers, interrupt):
        yield
