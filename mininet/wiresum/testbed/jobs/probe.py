"""Runs a probe's workers on a testbed."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict

from pydantic import TypeAdapter

from wiresum.probe.meter import traffic_limit
from wiresum.probe.survey import Settings, Survey, require_distinct
from wiresum.testbed.jobs.capture import run_for_report
from wiresum.testbed.jobs.job import Job
from wiresum.testbed.testbed import Testbed


def probe_job(settings: Settings, size: int, hosts: Sequence[str] | None) -> Job:
    """Refuses what the workers would."""
    traffic_limit(size, settings.traffic)
    require_distinct(list(hosts or ()))
    command = [sys.executable, "-P", "-m", "wiresum.probe", json.dumps(asdict(settings))]
    return Job(command=command, size=size, hosts=hosts)


def run_probe(testbed: Testbed, job: Job, announce: Callable[[str], None]) -> Survey:
    return TypeAdapter(Survey).validate_python(run_for_report(testbed, job, "the probe", announce))
