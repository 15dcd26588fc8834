import pytest

from support.command import Command
from support.in_process import InProcess


@pytest.fixture
def wiresum():
    with Command() as command:
        yield command


@pytest.fixture
def in_process():
    with InProcess() as command:
        yield command
