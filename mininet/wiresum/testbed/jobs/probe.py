"""Runs a probe's workers on a testbed."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict

from pydantic import TypeAdapter

from wiresum.probe.meter import traffic_limit
from wiresum.probe.survey import Settings, Survey, require_distinct
from wiresum.testbed.jobs.capture import run_for_report
from wiresum.testbed.jobs.job import Job
from wiresum.testbed.processes.children import python_module
from wiresum.testbed.testbed import Testbed


def probe_job(settings: Settings, size: int, hosts: Sequence[str] | None) -> Job:
    """The job that probes. Settings that its workers would refuse are refused here."""
    traffic_limit(size, settings.traffic)
    require_distinct(list(hosts or ()))
    command = python_module("wiresum.testbed.jobs.probe_worker", json.dumps(asdict(settings)))
    return Job(command=command, size=size, hosts=hosts)


def run_probe(testbed: Testbed, job: Job, announce: Callable[[str], None]) -> Survey:
    return TypeAdapter(Survey).validate_python(run_for_report(testbed, job, "the probe", announce))
