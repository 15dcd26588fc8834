"""Finds the way of meeting that this process's launcher offers. Every rank finds the same."""

import datetime
import os
import re
import sys
import zlib
from functools import partial

from wiresum._errors import InputError
from wiresum._job.meeting import pmi
from wiresum._job.meeting.board import in_store
from wiresum._job.meeting.mpi import in_communicator
from wiresum._job.meeting.party import Answerer, Meeting, Party
from wiresum._job.meeting.pmix import in_pmix
from wiresum._job.meeting.tcp import at_port
from wiresum.common import launchers
from wiresum.rpc.interfaces import allowed_ports

_SLURM_PORTS = range(20000, 30000)  # Below those that the kernel hands out.
_SLURM_PORTS_TRIED = 4
_LONGEST_STORE_SECONDS = 86400.0


def through_launcher(party: Party, words: str, answer: Answerer) -> str:
    return _choose(party)(party, words, answer)


def _choose(party: Party) -> Meeting:
    place, launcher = (party.rank, party.size), launchers.detect()
    # What the program has started already may hold MASTER_PORT, or the launcher's connection.
    torch = sys.modules.get("torch.distributed")
    is_started = torch and torch.is_available() and torch.is_initialized()
    if torch and is_started and torch.get_world_size() == party.size:
        return in_store(torch.group.WORLD.get_group_store())
    mpi = sys.modules.get("mpi4py.MPI")
    is_started = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    if mpi and is_started and (mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size) == place:
        return in_communicator(mpi.COMM_WORLD)
    if (host := launchers.master_host()) and os.getenv("MASTER_PORT"):
        if os.getenv("TORCHELASTIC_USE_AGENT_STORE") == "True":
            return _in_agents_store(host, _master_port(), party)
        return partial(at_port, host, [_master_port()])
    if launcher.rank.startswith("OMPI") and os.getenv("PMIX_NAMESPACE"):
        return in_pmix
    # Slurm's own PMI sets PMI_JOBID, and would not let the program's MPI start after us.
    is_slurms = os.getenv("PMI_JOBID") and os.getenv("SLURM_STEP_NODELIST")
    number = None if is_slurms else pmi.inherited_socket()
    if number is not None and os.getenv("PMI_SIZE") == str(party.size):
        return partial(pmi.in_pmi, number)
    if (nodes := os.getenv("SLURM_STEP_NODELIST")) and os.getenv("SLURM_PROCID"):
        ports = [_master_port()] if os.getenv("MASTER_PORT") else _slurm_ports(party.job)
        return partial(at_port, first_node(nodes), ports)
    raise InputError(
        "no controller, and no launcher through which the ranks can meet: start this program with "
        "torchrun, mpirun or srun, or set MASTER_ADDR and MASTER_PORT, or set WIRESUM_CONTROLLER"
    )


def first_node(nodes: str) -> str:
    """The first name in a list of Slurm's, such as `rack[1-2]n[07,09],gpu3`."""
    return re.sub(r"\[([^][,-]*+)[^][]*\]", r"\1", nodes).partition(",")[0]


def _master_port() -> int:
    text = os.environ["MASTER_PORT"].strip()
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 1 << 16):
        raise InputError(f"MASTER_PORT must be a port from 1 to 65535, not {text[:40]!r}")
    return int(text)


def _slurm_ports(job: str) -> list[int]:
    """Slurm gives a step no port, so its ranks each work the same ones out."""
    ports = allowed_ports() or _SLURM_PORTS
    step = " ".join([job, os.getenv("SLURM_JOB_ID", ""), os.getenv("SLURM_STEP_ID", "")])
    first, count = zlib.crc32(step.encode()), min(_SLURM_PORTS_TRIED, len(ports))
    return [ports[(first + offset) % len(ports)] for offset in range(count)]


def _in_agents_store(host: str, port: int, party: Party) -> Meeting:
    """torchrun itself listens at MASTER_PORT."""
    try:
        from torch.distributed import TCPStore  # type: ignore[attr-defined]
    except ImportError:
        raise InputError(
            f"the ranks meet through torchrun's store, but {sys.executable} has no PyTorch: "
            "install it, or set WIRESUM_CONTROLLER"
        ) from None
    timeout = datetime.timedelta(seconds=min(party.timeout, _LONGEST_STORE_SECONDS))
    try:
        return in_store(TCPStore(host, port, is_master=False, timeout=timeout))
    except RuntimeError:
        raise party.late(f"torchrun's store at port {port} of {host} does not answer") from None
