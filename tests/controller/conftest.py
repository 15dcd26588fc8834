import time

import pytest


@pytest.fixture(scope="session")
def eventually():
    """Polls a function until it returns something true, and returns that."""

    def poll(function):
        deadline = time.monotonic() + 60
        while not (result := function()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)
        return result

    return poll
