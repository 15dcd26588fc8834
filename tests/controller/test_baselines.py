"""The policies `atp` and `switchml`, on the controller's logic and in the simulator."""

import numpy as np
import pytest

from support.planes import admit, finish
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.policies import Static, load_policy
from wiresum.controller.topology import load_topology
from wiresum.testbed.routed import Machine
from wiresum.testbed.simulator import RoutedSimulation, Simulation


def switchml(**limit):
    return ControlPlane(load_topology("star:8"), wall_clock=0, policy="switchml", **limit)


def pools(plane, *jobs):
    plane.take_changes()
    return [plane.quota(job, "s1") for job in jobs]


def simulate(topology, policy, slots, jobs):
    """Each job's chunks that switches completed, and what each switch counted for it."""

    def program(worker):
        values = np.full(100_000, worker.rank + 1, np.int32)
        worker.comm.allreduce(values)
        assert (values == sum(range(worker.size + 1))).all()

    with Simulation(load_topology(topology), policy=policy, slots=slots) as simulation:
        firsts = [simulation.start_job(hosts[0], hosts, program)[0] for hosts in jobs]
        assert simulation.run()
        return [
            (
                worker.engine.statistics()["chunks_in_switch"],
                {name: s.events(worker.job.job_id) for name, s in simulation.switches.items()},
            )
            for worker in firsts
        ]


def test_switchml_reserves_two_copies_of_each_window_while_there_is_room():
    plane = switchml(slots=360)
    jobs = [admit(plane, [f"h{n}", "h8"], priority=n) for n in range(1, 5)]
    assert pools(plane, *jobs) == [128, 32, 16, 0]
    assert [job.layout.window for job in jobs] == [128, 32, 16, 1024]
    finish(plane, jobs[0])
    assert pools(plane, *jobs[1:]) == [32, 16, 0]


def test_an_older_job_waits_for_a_pool_and_never_takes_a_younger_ones():
    plane = switchml(slots=40)
    first, waiting, young = (admit(plane, ["h1", "h2"], window=w) for w in (8, 16, 8))
    assert pools(plane, first, waiting, young) == [8, 0, 8]
    finish(plane, first)
    assert pools(plane, waiting, young) == [0, 8]
    finish(plane, young)
    assert pools(plane, waiting) == [16]


def test_a_jobs_own_tickets_never_cost_it_the_pool_that_its_window_was_cut_for():
    for memory in range(90_000, 102_000, 500):
        plane = switchml(memory=memory)
        job = admit(plane, ["h1", "h2"])
        assert pools(plane, job) == [job.layout.window]


def test_under_switchml_a_job_never_misses_and_one_without_a_pool_sums_on_hosts():
    jobs = [["h1", "h2", "h3"], ["h4", "h5", "h6"]]
    (in_switch, events), (latecomer, _) = simulate("star:6", "switchml", 40, jobs)
    assert (in_switch, events["s1"]["bypassed"], latecomer) == (285, 0, 0)


def test_under_switchml_a_servers_pool_sets_the_window():
    machines = [Machine(name, rate=10**9) for name in ("w0", "w1", "w2", "spare")]
    values = np.ones(100_000, np.int32)
    with RoutedSimulation(machines, policy="switchml") as simulation:
        simulation.start_server("spare", slots=64)
        first, *_ = simulation.start_job(
            "job", ["w0", "w1", "w2"], lambda worker: worker.comm.allreduce(values.copy())
        )
        assert simulation.run()
        assert first.job.layout.window == 32
        assert first.engine.statistics()["chunks_in_switch"] > 0


@pytest.mark.parametrize(("policy", "layers"), [("atp", {"leaf"}), ("fcfs", {"leaf", "spine"})])
def test_under_atp_only_the_racks_sum(policy, layers):
    [(in_switch, events)] = simulate("leafspine:1,2,2", policy, 512, [["h1", "h2", "h3", "h4"]])
    assert {name[:-1] for name, counts in events.items() if counts["merged"]} == layers
    assert in_switch == 285


def test_an_installed_policy_keeps_a_baselines_name(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    target = "wiresum.controller.policies:Static"
    (info / "entry_points.txt").write_text(f"[wiresum.policies]\natp = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(load_policy("atp")) is Static
