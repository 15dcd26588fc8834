"""Waiting for what another thread or process will do. Ranks import this too, so it stays light."""

import time


def eventually(condition, timeout=60, *, interval=0.02, explain=lambda: "it never came true"):
    """The first true result of `condition()`. Without one in time, fails with `explain()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(interval)
    return result
