import time

import pytest

from wiresum.controller.client import Client


@pytest.fixture
def client(fabric):
    with Client(fabric.controller, timeout=60) as connected:
        yield connected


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
