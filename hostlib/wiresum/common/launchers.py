"""Reads a worker's rank, and a name that its job's ranks share, from its launcher's variables."""

import os
import re
from typing import NamedTuple


class Launcher(NamedTuple):
    rank: str
    size: str
    identity: tuple[str, ...]  # Together these tell one of its launches from another.


_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")
_SLURM_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID")
# Innermost first: torchrun may run under mpirun, and either of them under Slurm.
_LAUNCHERS = (
    Launcher("RANK", "WORLD_SIZE", _RENDEZVOUS),
    Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    Launcher("PMI_RANK", "PMI_SIZE", ("PMI_JOBID", "PMI_KVSNAME", *_SLURM_STEP)),
    Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _SLURM_STEP),
    Launcher("SLURM_PROCID", "SLURM_NTASKS", _SLURM_STEP),
)
_LONGEST_PART = 60
UNNAMED = "job"


def detect() -> Launcher:
    """Both numbers come from one launcher. Without any, torchrun's variables are looked for."""
    present = (each for each in _LAUNCHERS if os.getenv(each.rank) and os.getenv(each.size))
    return next(present, _LAUNCHERS[0])


def has_other_ranks() -> bool:
    """Whether a launcher has started several. A batch script of Slurm's only has room for them."""
    launcher = detect()
    size = os.getenv(launcher.size, "").strip()
    if launcher.size == "SLURM_NTASKS" and not os.getenv("SLURM_STEP_ID"):
        return False
    return bool(os.getenv(launcher.rank)) and size not in ("", "1")


def master_host() -> str:
    """The machine of rank 0 as MASTER_ADDR gives it, without the brackets of IPv6. May be empty."""
    return os.getenv("MASTER_ADDR", "").strip("[] ")


def job_name() -> str:
    parts = _values(detect().identity) or _values(_RENDEZVOUS)
    return re.sub(r"[^A-Za-z0-9.-]", "-", "-".join([UNNAMED, *parts]))[: 3 * _LONGEST_PART]


def _values(variables: tuple[str, ...]) -> list[str]:
    return [value[:_LONGEST_PART] for name in variables if (value := os.getenv(name))]
