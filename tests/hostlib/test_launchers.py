import os

import pytest

import wiresum
from wiresum._job import environment

TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "node_1", "MASTER_PORT": "29500"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3", "PMIX_NAMESPACE": "a@7"}
MPICH = {"PMI_RANK": "3", "PMI_SIZE": "4"}
SLURM = {"SLURM_PROCID": "4", "SLURM_NTASKS": "9", "SLURM_JOB_ID": "81", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("variables", "place", "job"),
    [
        (TORCHRUN, (1, 2), "job-node-1-29500"),
        (OPEN_MPI, (2, 3), "job-a-7"),
        (MPICH, (3, 4), "job"),
        (SLURM, (4, 9), "job-81-0"),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "5"}, (4, 5), "job-81-0"),
        (SLURM | MPICH, (3, 4), "job-81-0"),
        (SLURM | OPEN_MPI, (2, 3), "job-a-7"),
        (SLURM | OPEN_MPI | TORCHRUN, (1, 2), "job-node-1-29500"),
        (OPEN_MPI | {"RANK": "0", "WIRESUM_JOB": "mine"}, (2, 3), "mine"),
    ],
)
def test_the_innermost_launcher_gives_rank_size_and_name(monkeypatch, variables, place, job):
    monkeypatch.setattr(os, "environ", variables)
    assert environment.rank_and_size(None, None) == place
    assert environment.job(None) == job


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "mpirun or srun"), (MPICH | {"PMI_RANK": "x"}, "PMI_RANK must be a whole number")],
)
def test_a_missing_or_broken_launcher_is_named(monkeypatch, variables, cause):
    monkeypatch.setattr(os, "environ", variables)
    with pytest.raises(wiresum.InputError, match=cause):
        wiresum.init()
