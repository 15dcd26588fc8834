"""The daemon's reconciling, on simulated switches in virtual time."""

import numpy as np

from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Simulation


def sum_once(worker):
    yield worker.allreduce(np.ones(10_000, np.float32), "sum")


def test_a_job_that_reuses_an_id_counts_only_its_own_packets():
    with Simulation(load_topology("star:2"), write_time=1e-3) as simulation:
        first = simulation.start_job("first", ["h1", "h2"], sum_once)[0].job
        assert simulation.run()
        simulation.plane.postpone_job_ids(set(range(1024)) - {first.job_id})
        second = simulation.start_job("second", ["h1", "h2"], sum_once)[0].job
        assert simulation.run()
        assert second.job_id == first.job_id
        each = simulation.switches["s1"].events(first.job_id)["completed"] / 2
        assert first.counters["s1"]["completed"] == second.counters["s1"]["completed"] == each > 0


def test_a_job_starts_only_once_its_switches_are_programmed():
    with Simulation(load_topology("leafspine:1,2,1")) as simulation:
        simulation.restart_switch("spine1", 0.5)
        worker, _ = simulation.start_job("job", ["h1", "h2"], sum_once)
        assert simulation.run()
        assert worker.started == 0.5


def test_a_job_whose_only_path_is_faulty_waits_for_it():
    topology = load_topology("leafspine:1,2,1")
    with Simulation(topology) as simulation:
        simulation.plane.set_faults({topology.links[0]: "dead"})
        simulation.after(0.5, lambda: simulation.plane.set_faults({}))
        worker, _ = simulation.start_job("job", ["h1", "h2"], sum_once)
        assert simulation.run()
        assert worker.started == 0.5
