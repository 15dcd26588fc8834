"""Runs one of wiresum's own jobs, and captures what its ranks print."""

import io
import json
from collections.abc import Callable
from typing import IO, Any

from wiresum import Error
from wiresum.testbed.jobs.job import Job
from wiresum.testbed.jobs.launcher import run_job
from wiresum.testbed.jobs.relay import label
from wiresum.testbed.testbed import Testbed


def run_for_report(
    testbed: Testbed, job: Job, whose: str, announce: Callable[[str], None] = lambda step: None
) -> Any:
    """Rank 0 prints lines of JSON. The last is returned, and each string is announced."""
    lines = _Lines(announce)
    run_or_raise(testbed, job, whose, lines)
    return lines.last


def run_or_raise(testbed: Testbed, job: Job, whose: str, output: IO[bytes]) -> None:
    """Runs a job. If a rank fails, raises an Error that quotes the last line of its stderr."""
    errors = io.BytesIO()
    result = run_job(testbed, job, stdout=output, stderr=errors)
    if result.failed_rank is not None:
        cause = last_line(result.failed_rank, errors) or f"status {result.status}"
        raise Error(f"{whose}'s rank {result.failed_rank} failed: {cause}")


def last_line(rank: int, captured: io.BytesIO) -> str:
    said = [line for line in captured.getvalue().splitlines() if line.startswith(label(rank))]
    return said[-1].removeprefix(label(rank)).decode(errors="replace") if said else ""


class _Lines(io.BytesIO):
    def __init__(self, announce: Callable[[str], None]) -> None:
        super().__init__()
        self.last: Any = None
        self._announce = announce
        self._held = b""

    def write(self, data: Any) -> int:
        *lines, self._held = (self._held + data).split(b"\n")
        for line in lines:
            self.last = json.loads(line.removeprefix(label(0)))
            if isinstance(self.last, str):
                self._announce(self.last)
        return len(data)
