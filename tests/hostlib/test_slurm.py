"""Jobs under a real Slurm, which the machines' user starts on two nodes."""

import os
import shutil
import subprocess

import pytest

from support.guides import ROOT
from support.machines import machines, needs_machines, printed
from support.polling import eventually

PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
PROGRAMS = {
    name: shutil.which(name, path=PATH) for name in ("mungekey", "munged", "slurmctld", "slurmd")
}
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=node1
SlurmUser=nobody
SlurmdUser=nobody
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/spool-%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
PROGRAM = ["python", ROOT / "examples/allreduce.py"]

pytestmark = [
    pytest.mark.slow,
    needs_machines,
    pytest.mark.skipif(not all(PROGRAMS.values()), reason="needs Slurm's daemons and munge"),
]


@pytest.fixture(scope="module")
def cluster():
    with machines("node1", "node2") as network:
        folder = network.home("node1")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        network.env["SLURM_CONF"] = str(folder / "slurm.conf")
        printed([network.run("node1", [PROGRAMS["mungekey"], f"--keyfile={folder}/key"])])
        files = {"key-file": "key", "socket": "munge", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/{name}" for option, name in files.items()]
        with (folder / "log").open("w") as log:
            output = {"stdout": log, "stderr": subprocess.STDOUT}
            network.start("node1", [PROGRAMS["munged"], "-F", "--force", *options], **output)
            eventually((folder / "munge").exists, explain=(folder / "log").read_text)
            network.start("node1", [PROGRAMS["slurmctld"], "-D"], **output)
            for node in network.machines:
                network.start(node, [PROGRAMS["slurmd"], "-D"], **output)
        eventually(
            lambda: network.run("node1", ["sinfo", "-h", "-o", "%D %t"]).stdout == "2 idle\n",
            interval=0.5,
            explain=(folder / "log").read_text,
        )
        yield network


@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_ranks_on_two_nodes_meet_under_srun(cluster, mpi):
    offered = cluster.run("node1", ["srun", "--mpi=list"])
    if mpi not in offered.stdout + offered.stderr:
        pytest.skip(f"this Slurm has no {mpi}")
    (output,) = printed([cluster.run("node2", ["srun", f"--mpi={mpi}", "-N2", "-n3", *PROGRAM])])
    assert output.count("1 + ... + 3 = 6") == 3


def test_two_steps_of_one_allocation_stay_apart(cluster):
    steps = 'srun --exact -N2 -n2 "$@" & srun --exact -N2 -n3 "$@" && wait $!'
    (output,) = printed(
        [cluster.run("node1", ["salloc", "-N2", "-n8", "sh", "-c", steps, "sh", *PROGRAM])]
    )
    assert (output.count("1 + ... + 2 = 3"), output.count("1 + ... + 3 = 6")) == (2, 3)
