"""Whole fabrics on one machine, and jobs on them.

`start_fabric` runs switches and a controller for the length of a `with` block. `up` starts the
same in the background, `attach` finds it again and `down` ends it. Either way the result is a
`Testbed`, on whose hosts `run_job` starts workers.
"""

from wiresum.testbed.doctor import Check, run_checks
from wiresum.testbed.fabric import Fabric, start_fabric
from wiresum.testbed.jobs.job import Job, JobResult
from wiresum.testbed.jobs.launcher import run_job
from wiresum.testbed.options import FabricOptions
from wiresum.testbed.persistent.commands import down, find_controller, up
from wiresum.testbed.testbed import Testbed, attach

__all__ = [
    "Check",
    "Fabric",
    "FabricOptions",
    "Job",
    "JobResult",
    "Testbed",
    "attach",
    "down",
    "find_controller",
    "run_checks",
    "run_job",
    "start_fabric",
    "up",
]
