import os

import pytest

from support.command import Command
from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="session")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:2,2,2")) as fabric:
        yield fabric


@pytest.fixture
def clean_environment(monkeypatch):
    """Without the user's settings, or those of a launcher that started the tests."""
    prefixes = ("WIRESUM_", "RANK", "WORLD_SIZE", "MASTER_", "OMPI_", "PMI", "SLURM_")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.fixture
def command():
    with Command() as command:
        yield command
