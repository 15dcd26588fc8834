"""What the manual shows of live objects, which their classes do not list."""

import io
import itertools
import subprocess
import sys

import numpy as np

from release import calls, pins
from release.pins import STORED
from support.ranks import Ranks
from wiresum import p4, planner
from wiresum.controller.policies import Policy, Share
from wiresum.controller.topology import load_topology
from wiresum.testbed import Job, run_job
from wiresum.testbed.simulator import Faults, Simulation


def assert_has(subject, thing):
    pins.assert_kept("objects.txt", subject, dir(thing))


def test_the_counters_by_key_and_by_attribute(fabric):
    with Ranks(fabric, 1) as ranks:
        stats = ranks.comms[0].stats()
    counters = [line.split()[1:] for line in pins.lines("names.txt") if line.startswith("Stats: ")]
    assert counters
    for name in itertools.chain(*counters):
        assert dict(stats)[name] == getattr(stats, name)


def test_the_switchs_events():
    pins.assert_kept("objects.txt", "wiresum.p4.EVENTS", p4.EVENTS)


def test_a_fabric_runs_a_job_whose_rank_sees_its_cores(fabric):
    assert_has("fabric", fabric)
    script = "import wiresum\nwith wiresum.init(engine_cores=0) as comm: print(*dir(comm.cores))"
    output = io.BytesIO()
    job = Job(command=[sys.executable, "-c", script], size=1)
    assert run_job(fabric, job, stdout=output, stderr=output).status == 0, output.getvalue()
    pins.assert_kept("objects.txt", "comm.cores", output.getvalue().decode().split())


def test_a_simulation_runs_a_program():
    gradients = [np.ones(1000, np.float32) for _ in range(2)]

    def train(worker):
        yield 0.01
        yield worker.allreduce(gradients[worker.rank], "sum")

    with Simulation(load_topology("star:2"), seed=1, slots=8, rate=1e9) as simulation:
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=0.001))
        worker, _ = simulation.start_job("train", ["h1", "h2"], train)
        simulation.run()
        assert worker.finished > 0.01
        assert (np.array(gradients) == 2).all()
        assert_has("simulation", simulation)
        assert_has("simulation.plane", simulation.plane)
        assert_has("worker", worker)
        assert_has("worker.engine", worker.engine)


def test_the_campaign_keeps_its_flags():
    program = [sys.executable, "-m", "wiresum.testbed.simulator.campaign", "--help"]
    text = subprocess.check_output(program, text=True, timeout=120)
    pins.assert_kept("objects.txt", "campaign", text.split())


def test_a_plan_made_in_python():
    graph = planner.fabric_graph(load_topology("star:2"), rate=10**9)
    schedule = planner.plan(graph, [planner.Job("allgather", 2000)], chunks=1)
    planner.check_schedule(graph, schedule)
    assert_has("schedule", schedule)


class SecondFirst(Policy):
    def divide(self, slots, jobs):
        return [Share(quota=slots if job.name == "second" else 0) for job in jobs]


def test_a_policy_of_ones_own_decides():
    arguments = ("--slots", 64, "--policy", f"{__name__}:SecondFirst")
    (result,) = calls.report("simulate", STORED / "workload-v1.yaml", *arguments)["results"]
    assert [job["share_in_switch"] > 0 for job in result["jobs"]] == [False, True]
