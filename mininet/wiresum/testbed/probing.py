"""Runs a probe's workers on a testbed."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from wiresum import Error
from wiresum.probe.meter import traffic_limit
from wiresum.probe.survey import Settings, Survey, require_distinct
from wiresum.testbed.job import Job
from wiresum.testbed.launcher import run_job
from wiresum.testbed.testbed import Testbed


class _Lines(io.BytesIO):
    """Takes what rank 0 prints."""

    def __init__(self, announce: Callable[[str], None]) -> None:
        super().__init__()
        self.last: Any = None
        self._announce = announce
        self._held = b""

    def write(self, data: Any) -> int:
        *lines, self._held = (self._held + data).split(b"\n")
        for line in lines:
            self.last = json.loads(line.partition(b"] ")[2])
            if isinstance(self.last, str):
                self._announce(self.last)
        return len(data)


def probe_job(settings: Settings, size: int, hosts: Sequence[str] | None) -> Job:
    """Refuses what the workers would."""
    traffic_limit(size, settings.traffic)
    require_distinct(list(hosts or ()))
    command = [sys.executable, "-P", "-m", "wiresum.probe", json.dumps(asdict(settings))]
    return Job(command=command, size=size, hosts=hosts)


def run_probe(testbed: Testbed, job: Job, announce: Callable[[str], None]) -> Survey:
    lines, errors = _Lines(announce), io.BytesIO()
    result = run_job(testbed, job, stdout=lines, stderr=errors)
    if result.status:
        label = f"[rank {result.failed_rank}] "
        said = errors.getvalue().decode(errors="replace").splitlines()
        words = [line.removeprefix(label) for line in said if line.startswith(label)]
        cause = words[-1] if words else f"status {result.status}"
        raise Error(f"the probe's rank {result.failed_rank} failed: {cause}")
    return TypeAdapter(Survey).validate_python(lines.last)
