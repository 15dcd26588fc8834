"""Runs a job of our own, whose rank 0 prints lines of JSON: its progress, and then its report."""

import io
import json
from collections.abc import Callable
from typing import Any

from wiresum import Error
from wiresum.testbed.job import Job
from wiresum.testbed.launcher import run_job
from wiresum.testbed.relay import label
from wiresum.testbed.testbed import Testbed


def run_for_report(
    testbed: Testbed, job: Job, whose: str, announce: Callable[[str], None] = lambda step: None
) -> Any:
    """The last value printed. Each string before it is announced."""
    lines, errors = _Lines(announce), io.BytesIO()
    result = run_job(testbed, job, stdout=lines, stderr=errors)
    if result.failed_rank is not None:
        prefix = label(result.failed_rank)
        said = [line for line in errors.getvalue().splitlines() if line.startswith(prefix)]
        words = said[-1].removeprefix(prefix).decode(errors="replace") if said else ""
        cause = words or f"status {result.status}"
        raise Error(f"{whose}'s rank {result.failed_rank} failed: {cause}")
    return lines.last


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
