"""Jobs that share a controller's value stay apart, though their launchers name them alike."""

import shutil
import subprocess
import sys
from unittest import mock

import pytest

from support.command import DEADLINE, Command
from support.machines import machines, needs_machines, printed
from support.served import Served
from wiresum._job.naming import told_apart
from wiresum.joining import Party
from wiresum.testbed.routed.servers import serving

pytestmark = pytest.mark.slow

# Rank 0 of one job and rank 1 of the other come first.
STAGGERED = """
import os, sys, time, numpy as np, wiresum
value, first = map(int, sys.argv[1:])
time.sleep(0 if int(os.getenv("RANK") or os.environ["PMI_RANK"]) == first else 3)
with wiresum.init(timeout=60) as comm:
    os.write(1, f"{comm.allreduce(np.array([value]))[0]}\\n".encode())
"""


@needs_machines
def test_two_machines_that_each_meet_at_loopback():
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    with machines("node1", "node2", "spare") as network, serving(network, ["spare"]) as servers:
        place["WIRESUM_CONTROLLER"] = servers.controller
        programs = [
            (machine, ["python", "-c", STAGGERED, value, first], place | {"RANK": rank})
            for machine, value, first in (("node1", 1, 0), ("node2", 100, 1))
            for rank in "01"
        ]
        assert printed(network.run_together(programs, DEADLINE)) == ["2\n"] * 2 + ["200\n"] * 2


def test_ranks_on_a_machine_without_proc_get_one_name(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with mock.patch("pathlib.Path.read_text", side_effect=FileNotFoundError):
        first, second = (told_apart(Party("job-1", rank, 2, 10)) for rank in range(2))
    assert first == second != "job-1"


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="needs MPICH's mpiexec")
def test_two_launches_by_mpich():
    with Command() as user:
        served = Served(user, "--listen", "127.0.0.1:0")
        launches = [
            subprocess.Popen(
                ["mpiexec.hydra", "-n", "2", sys.executable, "-c", STAGGERED, *arguments],
                env=user.env | {"WIRESUM_CONTROLLER": served.controller},
                stdout=subprocess.PIPE,
                text=True,
            )
            for arguments in (("1", "0"), ("100", "1"))
        ]
        outputs = [each.communicate(timeout=DEADLINE)[0] for each in launches]
        assert served.stop() == 0
    assert outputs == ["2\n2\n", "200\n200\n"]
