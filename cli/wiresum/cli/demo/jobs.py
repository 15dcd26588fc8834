"""Runs one of the demo's programs as a job."""

import io
import sys
from collections.abc import Sequence

from wiresum import Error
from wiresum.testbed import Job, Testbed, run_job

_ONE_BLAS_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_module(
    testbed: Testbed,
    name: str,
    hosts: Sequence[str],
    module: str,
    argument: str,
    priority: int | None = None,
) -> list[str]:
    """The last line that each rank printed."""
    job = Job(
        command=[sys.executable, "-P", "-m", f"{__package__}.{module}", argument],
        size=len(hosts),
        hosts=hosts,
        name=name,
        priority=priority,
        env=_ONE_BLAS_THREAD,
    )
    output, errors = io.BytesIO(), io.BytesIO()
    result = run_job(testbed, job, stdout=output, stderr=errors)
    if result.status:
        said = _lines_of(result.failed_rank, errors) or [f"status {result.status}"]
        raise Error(f"rank {result.failed_rank} of the job {name} failed: {said[-1]}")
    return [_lines_of(rank, output)[-1] for rank in range(len(hosts))]


def _lines_of(rank: int | None, captured: io.BytesIO) -> list[str]:
    prefix = f"[rank {rank}] "
    lines = captured.getvalue().decode(errors="replace").splitlines()
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
