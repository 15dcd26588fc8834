"""Runs one of the demo's programs as a job."""

import io
from collections.abc import Sequence

from wiresum.testbed import Job, Testbed
from wiresum.testbed.jobs.capture import last_line, run_or_raise
from wiresum.testbed.processes.children import python_module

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
        command=python_module(f"{__package__}.{module}", argument),
        size=len(hosts),
        hosts=hosts,
        name=name,
        priority=priority,
        env=_ONE_BLAS_THREAD,
    )
    output = io.BytesIO()
    run_or_raise(testbed, job, f"the job {name}", output)
    return [last_line(rank, output) for rank in range(len(hosts))]
