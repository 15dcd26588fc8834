"""Shows that long work goes on, and which step it has reached."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.text import Text

_REDRAW_SECONDS = 0.1
_ENDING_SECONDS = 5.0
_FIRST_LOG_SECONDS, _LONGEST_LOG_SECONDS = 10.0, 60.0


@contextmanager
def progress(*, logs: bool = True) -> Iterator[Callable[[str], None]]:
    """Gives a function that names the current step, for stderr.

    A terminal shows the step and the time so far, and is cleared at the end. With `logs`,
    anything else gets a line now and then, once the work has proved long.
    """
    console, started = Console(stderr=True), time.monotonic()
    ended, step = threading.Event(), ""

    def line() -> str:
        return f"{step} ({time.monotonic() - started:.0f} s)"

    def log() -> None:
        wait = _FIRST_LOG_SECONDS
        while logs and not ended.wait(wait):
            if step:
                with suppress(OSError):
                    print(line(), file=sys.stderr, flush=True)
            wait = min(time.monotonic() - started, _LONGEST_LOG_SECONDS)

    def draw() -> None:
        with suppress(OSError), console.status("") as status:
            while not ended.wait(_REDRAW_SECONDS):
                status.update(Text(line()))

    def announce(name: str) -> None:
        nonlocal step
        step = name

    thread = threading.Thread(target=draw if console.is_terminal else log, daemon=True)
    thread.start()
    try:
        yield announce
    finally:
        ended.set()
        thread.join(_ENDING_SECONDS)
