"""Explains why a job is slower than it might be."""

from wiresum.controller.jobs import Job
from wiresum.controller.plane import ControlPlane


def why_on_hosts(plane: ControlPlane, job: Job) -> str:
    """Empty if the job's sums are made in switches."""
    if job.layout is None or plane.fewest_slots(job):
        return ""
    if job.terms.size == 1:
        return "it has one rank"
    if job.terms.quota == 0:
        return "it asked for a quota of 0"
    if not any(plane.memory[switch].slots for switch in job.layout.forest.switches):
        return "its switches have no slots"
    return "its switches have no room for it"
