import pytest

from support.command import Command


@pytest.fixture
def wiresum():
    with Command() as command:
        yield command
