"""Whole fabrics on one machine, and jobs on them.

A fabric is a topology brought to life: hosts, cables, switches that run the P4 program, and a
controller. On the `local` fabric the cables are UDP sockets on loopback, and no root is needed. On
`mininet` each host has a network namespace, and the switches are the embedded one or BMv2.

    with start_fabric(FabricOptions(topology="star:4")) as fabric:
        job = Job(command=["python", "train.py"], size=4)
        result = run_job(fabric, job, stdout=sys.stdout.buffer, stderr=sys.stderr.buffer)

A `Testbed` starts processes on a fabric's hosts. A `Fabric` is a testbed that this process owns, so
it can also kill switches and cut links. `up` starts a fabric in the background, `attach` finds it
again and `down` stops it. However its owner ends, a fabric leaves no process or file behind.

`fabric` assembles one from `network` (hosts and cables), `switches` and `processes`. `jobs` runs
workers on it, and `persistent` keeps it in the background. `simulator` runs the same engine, P4 and
controller in virtual time, with no processes or sockets. `routed` has no fabric: it puts machines
behind kernel routers. `doctor` checks this machine, and `checkup` the network between real ones.
`packets` captures frames and decodes them.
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
