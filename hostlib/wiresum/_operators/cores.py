"""Divides a machine's cores between its ranks' engines and their computation."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from wiresum._calls.collectives import Collectives
from wiresum._core_plan import Cores
from wiresum._errors import MismatchError
from wiresum._operators.cgroups import cgroup_limit
from wiresum._operators.core_shares import Allowance, share_cores

_ENGINE_THREAD = "wiresum-engine"
# For the libraries that have not been loaded yet.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# Threads and BLAS belong to the process, so its communicators have one division between them.
_division: Cores | None = None
_undivided: list[int] | None = None  # The process's affinity mask before any division.


def current() -> Cores | None:
    return _division


def divide(comm: Collectives, engine_cores: int) -> None:
    """A collective: each rank learns what the others may use, and all work out the same shares."""
    global _division, _undivided
    _undivided = _undivided or sorted(os.sched_getaffinity(0))
    machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    own = Allowance(machine, _undivided, *cgroup_limit())
    text = np.frombuffer(json.dumps([engine_cores, asdict(own)]).encode(), np.uint8)
    lengths = comm.allgather(np.array([text.size]), np.empty(comm.size, np.int64))
    texts = comm.allgather(text, [np.empty(length, np.uint8) for length in lengths])
    counts, allowances = zip(*(json.loads(text.tobytes()) for text in texts), strict=True)
    for rank, count in enumerate(counts):
        if count != counts[0]:
            raise MismatchError(
                f"the ranks disagree on engine_cores: rank 0 gave {counts[0]}, rank {rank} {count}"
            )
    shares = share_cores([Allowance(**fields) for fields in allowances], engine_cores)
    _division = shares[comm.rank]
    _apply(_division)


@contextmanager
def on_engine_cores() -> Iterator[None]:
    """A thread that starts inside the block inherits the engines' cores."""
    if _division is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _division.engine)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _apply(cores: Cores) -> None:
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cores.threads)))
    threadpool_limits(cores.threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cores.threads)
    for thread in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            is_engine = (thread / "comm").read_text().strip() == _ENGINE_THREAD
            os.sched_setaffinity(int(thread.name), cores.engine if is_engine else cores.compute)
