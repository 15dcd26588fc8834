"""How `wiresum config --mpi-library` builds and keeps the library."""

import os
from pathlib import Path

import pytest

from support.command import DEADLINE, Command
from support.preloading import needs

ASK = ("config", "--mpi-library")

pytestmark = pytest.mark.slow


@pytest.fixture
def wiresum():
    needs("mpicc")
    with Command() as command:
        command.env["XDG_CACHE_HOME"] = str(command.folder / "cache")
        yield command


def test_racing_builds_agree_on_one_file_that_then_stays(wiresum):
    racers = [wiresum.start(*ASK) for _ in range(3)]
    ((printed, errors),) = {racer.communicate(timeout=DEADLINE) for racer in racers}
    library = Path(printed.strip())
    assert (errors, list(library.parent.iterdir())) == ("", [library])
    before = library.stat()
    assert wiresum.json(*ASK) == {"mpi_library": str(library)}
    assert os.path.samestat(before, library.stat())


def test_a_folder_that_others_can_write_to_is_refused(wiresum):
    folder = wiresum.folder / f"cache/wiresum-mpi-{os.geteuid()}"
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert "other users can write" in wiresum.refusal(*ASK)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"MPICC": "/no/mpicc"}, "/no/mpicc did not run"),
        ({"MPICC": "true"}, "neither Open MPI nor MPICH"),
        ({"MPICC": "'mpicc"}, "MPICC"),
        ({"XDG_CACHE_HOME": "/dev/null/cache"}, "set XDG_CACHE_HOME"),
        ({"XDG_CACHE_HOME": "my cache"}, "LD_PRELOAD cannot name"),
    ],
)
def test_why_it_cannot_build(wiresum, env, words):
    assert words in wiresum.refusal(*ASK, env=env)
