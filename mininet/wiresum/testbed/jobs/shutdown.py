"""Stops a job's workers as torchrun does: a signal, time to finish, then SIGKILL."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from wiresum.common.signals import handling
from wiresum.testbed.processes.supervisor import (
    ProcessId,
    end_processes,
    process_tree,
    signal_groups,
)

STOP_SIGNALS = (
    *(signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2),
)

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_POLL_SECONDS = 0.02
# `timeout` and its like send one signal to both their child and its group.
_DUPLICATE_SECONDS = 0.25
_NOTICE_SECONDS = 2.0
_LEFTOVER_SECONDS = 3.0


def shut_down(
    workers: Sequence[ProcessId],
    number: int,
    timeout: float,
    pause: Callable[[float], None],
    announce: Callable[[str], None],
) -> None:
    """Sends each worker's process group the signal, and returns once all have ended.

    `pause` waits for a time. Its failures and those of `announce` are ignored: the workers keep
    their time even if nobody reads our output any more.
    """
    kill_now = threading.Event()
    notice_time = time.monotonic() + _NOTICE_SECONDS
    # On a thread, the deadline holds even while `pause` is stuck behind a full pipe.
    with _deferring_signals(kill_now), ThreadPoolExecutor(max_workers=1) as pool:
        ending = pool.submit(_end, workers, number, timeout, kill_now)
        while not ending.done():
            with suppress(OSError):
                if time.monotonic() > notice_time and (ranks := _running(workers)):
                    notice_time = float("inf")
                    announce(f"giving {ranks} up to {timeout:g} s to finish; Ctrl-C ends the wait")
                pause(_POLL_SECONDS)
        if killed := ending.result():
            with suppress(OSError):
                announce(f"killed {killed}")


def _end(
    workers: Sequence[ProcessId], number: int, timeout: float, kill_now: threading.Event
) -> str:
    """Returns the ranks that had to be killed."""
    deadline = time.monotonic() + timeout
    # Found first, since a child that left the session is untraceable once its parent dies.
    everyone = {*workers, *process_tree(workers)}
    # A shell may die at once, while the program that it started still saves its work.
    finishing = {*workers, *signal_groups(workers, number)}
    while finishing := set(filter(ProcessId.is_running, finishing)):
        if time.monotonic() > deadline or kill_now.wait(_POLL_SECONDS):
            break
    late = _running(workers)
    end_processes(everyone, 0 if finishing else _LEFTOVER_SECONDS)
    return late


def _running(workers: Sequence[ProcessId]) -> str:
    return ", ".join(f"rank {rank}" for rank, worker in enumerate(workers) if worker.is_running())


@contextmanager
def _deferring_signals(kill_now: threading.Event) -> Iterator[None]:
    """Keeps signals until the block ends. One from the keyboard sets `kill_now` meanwhile."""
    started = time.monotonic()
    received: list[int] = []

    def defer(number: int, _frame: object) -> None:
        received.append(number)
        if number in _KEYBOARD_SIGNALS and time.monotonic() > started + _DUPLICATE_SECONDS:
            kill_now.set()

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    with handling((n for n in numbers if callable(signal.getsignal(n))), defer):
        yield
    for deferred in received:
        signal.raise_signal(deferred)
