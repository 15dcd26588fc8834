import pytest

from wiresum.controller.client import Client


@pytest.fixture
def client(fabric):
    with Client(fabric.controller, timeout=60) as connected:
        yield connected
