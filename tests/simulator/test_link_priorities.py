"""How priorities divide an uplink, in virtual time."""

import json
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Simulation
from wiresum.testbed.simulator.workload import Setting, load_workload, run_trial

FRAME_BITS = 1514 * 8


@pytest.mark.parametrize("rate", [5 * 10**6, 10**8])
def test_an_urgent_job_takes_the_uplink_and_the_others_keep_moving(rate):
    def busy(worker):
        while True:
            tensor = np.ones(200_000, np.int32)
            assert (worker.comm.allreduce(tensor) == 2).all()

    racks = load_topology("leafspine:1,2,3")
    racks = replace(racks, links=tuple(replace(link, rate=rate) for link in racks.links))
    frames = 5000
    with Simulation(racks, rate=10 * rate) as simulation:
        jobs = [
            simulation.start_job(f"job{n}", [f"h{n}", f"h{n + 3}"], busy, priority=int(n == 3))
            for n in (1, 2, 3)
        ]
        simulation.run(frames * FRAME_BITS / rate)
        *others, urgent = (job[0].engine.statistics()["chunks_in_switch"] for job in jobs)
    assert urgent > 0.9 * frames
    assert min(others) > frames / 200


def test_automatic_priorities_end_short_jobs_sooner(tmp_path):
    lengths = (27, 2, 12, 5, 18, 8)
    jobs = [
        {"name": f"job{n}", "hosts": [f"h{n}", f"h{n + 6}"], "iterations": iterations}
        | {"tensors": ["256KiB"], "compute": "1.5ms", "priority": "auto"}
        for n, iterations in enumerate(lengths, 1)
    ]
    path = tmp_path / "workload.json"
    path.write_text(json.dumps({"topology": "leafspine:1,2,6", "period": "2ms", "jobs": jobs}))
    fair, ranked = (run_trial(load_workload(path), Setting(p), 0) for p in ("fcfs", "preemptive"))
    times = [job.completion_seconds for job in ranked.jobs]
    assert list(np.argsort(times)) == list(np.argsort(lengths))
    assert fmean(times) < fmean(job.completion_seconds for job in fair.jobs)
    assert times[1] < fair.jobs[1].completion_seconds / 2
