"""Corners of the engine's protocol that need exact timing, which only virtual time gives."""

import random

import numpy as np
import pytest

from wiresum._engine import ALL_PEERS
from wiresum.common.failures import Cause, Outcome
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Faults, Simulation
from wiresum.testbed.simulator.campaign import run_seed

KEY = (0, 0)
HOSTS = ["h1", "h2", "h3", "h4"]


def run_job(simulation, program, **terms):
    hosts = [host.name for host in simulation.plane.topology.hosts]
    workers = simulation.start_job("job", hosts, program, **terms)
    assert simulation.run(until=1000)
    return workers


def failure(worker):
    cause, _, absent, late = worker.engine.failure()[:4]
    return Cause(cause), int.from_bytes(absent), int.from_bytes(late)


def test_senders_with_tiny_windows_do_not_wait_for_a_delayed_acknowledgement():
    def program(worker):
        data = np.zeros(500_000, np.uint8)
        if worker.rank:
            yield worker.engine.send(0, KEY, data)
        else:
            yield [worker.engine.expect(peer, KEY, data) for peer in range(1, worker.size)]

    with Simulation(load_topology("star:25"), queue=4096, timers=False) as simulation:
        run_job(simulation, program)


def test_an_old_status_does_not_let_a_receiver_close_before_its_acknowledgement_arrives():
    outcomes = []

    def program(worker):
        data = np.zeros(8, np.uint8)
        if worker.rank == 0:
            operation = worker.engine.expect(1, KEY, data)
        else:
            from_sender.set_faults(Faults(reorder=1, reorder_delay=0.3))
            yield 0.6
            from_sender.set_faults(Faults())
            to_sender.set_faults(Faults(loss=1))
            simulation.after(0.4, lambda: to_sender.set_faults(Faults()))
            operation = worker.engine.send(0, KEY, data)
        yield operation
        outcomes.append(operation.result()[0])

    with Simulation(load_topology("star:2")) as simulation:
        from_sender, to_sender = simulation.wires[2:]
        run_job(simulation, program, timeout=1)
    assert outcomes == [Outcome.DONE, Outcome.DONE]


@pytest.mark.parametrize("timeout", [1, 60])
def test_a_send_to_a_rank_that_has_closed_names_it(timeout):
    def program(worker):
        if worker.rank == 0:
            yield 0.1
            yield worker.engine.send(1, KEY, np.zeros(8, np.uint8))

    with Simulation(load_topology("star:2")) as simulation:
        sender, _ = run_job(simulation, program, timeout=timeout)
        assert failure(sender) == (Cause.PEER_CLOSED, 0b10, 0)
        assert sender.finished < 4


def test_the_late_rank_at_the_end_of_a_chain_of_messages_is_named():
    def program(worker):
        yield (0, 0.1, 5)[worker.rank]
        if worker.rank < 2:
            yield worker.engine.expect(worker.rank + 1, KEY, np.zeros(8, np.uint8))

    with Simulation(load_topology("star:3")) as simulation:
        first, *_ = run_job(simulation, program, timeout=1)
        assert failure(first) == (Cause.TIMED_OUT, 0, 0b110)


@pytest.mark.parametrize(("fabric", "window"), [("fattree:4", 64), ("leafspine:2,4,8", 8)])
def test_heavy_loss_slows_a_large_job_but_never_stalls_it(fabric, window):
    def program(worker):
        values = np.ones(4 * window * 352, np.int32)
        yield worker.allreduce(values)
        assert (values == worker.size).all()

    with Simulation(load_topology(fabric)) as simulation:
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=0.05))
        workers = run_job(simulation, program, window=window)
        assert max(worker.finished for worker in workers) < 30  # Virtual seconds.


def test_a_multicast_reaches_more_ranks_on_a_host_than_its_queue_holds():
    received = []

    def program(worker):
        data = np.full(100, worker.rank == 0, np.uint8)
        if worker.rank:
            yield worker.engine.expect(0, KEY, data)
            received.append(data.all())
        else:
            yield worker.engine.send(ALL_PEERS, KEY, data)

    with Simulation(load_topology("star:2"), queue=4) as simulation:
        simulation.start_job("job", ["h1", *["h2"] * 15], program, isolated=range(16))
        assert simulation.run()
    assert received == [True] * 15


def test_only_the_dead_rank_is_blamed_though_queues_cut_every_burst_short():
    def program(worker):
        yield worker.allreduce(np.ones(4, np.int32))

    with Simulation(load_topology("star:2"), queue=4) as simulation:
        *survivors, dead = simulation.start_job("job", ["h1", "h2"] * 8, program, timeout=5)
        dead.kill(noticed_after=100)
        assert simulation.run()
        assert {failure(worker) for worker in survivors} == {(Cause.TIMED_OUT, 1 << 15, 0)}
        assert max(worker.finished for worker in survivors) <= 5


def test_news_of_a_failure_outlasts_a_passing_partition():
    def program(worker):
        if worker.rank == 0:
            worker.engine.abort()
        yield worker.allreduce(np.ones(4, np.int32))

    with Simulation(load_topology("star:2")) as simulation:
        simulation.wires[0].set_faults(Faults(loss=1))
        simulation.after(0.5, lambda: simulation.wires[0].set_faults(Faults()))
        _, peer = run_job(simulation, program)
        assert failure(peer)[0] is Cause.ABORTED
        assert peer.finished < 1


@pytest.mark.parametrize("seed", [94991])
def test_a_rank_that_dies_while_it_lingers_to_serve_repair_is_named(seed):
    verdict = run_seed(seed)
    assert verdict.counts["incident: dead rank"]
    assert verdict.problems == []


def test_an_owner_that_dies_while_it_lingers_with_the_only_result_is_named():
    def program(worker):
        if worker.rank == 1:
            to_second.set_faults(Faults(loss=1))
            simulation.after(0.01, lambda: to_second.set_faults(Faults()))
            simulation.after(0.01, lambda: worker_to_owner.set_faults(Faults(loss=1)))
            simulation.after(0.1, lambda: owner.kill(noticed_after=100))
        yield worker.allreduce(np.ones(4, np.int32))

    with Simulation(load_topology("star:2")) as simulation:
        worker_to_owner, to_second = simulation.wires[2:]
        owner, second = simulation.start_job("job", ["h1", "h2"], program, timeout=2)
        assert simulation.run()
        assert owner.finished < 0.01
        assert failure(second) == (Cause.TIMED_OUT, 0b01, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_of_lost_chunks_is_repaired_together_though_the_ranks_windows_differ(seed):
    """The short queue stands for a small socket buffer, and the pauses for a scheduler."""

    def program(worker):
        values = np.ones(3 << 20, np.int32)
        yield worker.allreduce(values)
        assert (values == worker.size).all()

    with Simulation(load_topology("star:4"), seed=seed, rate=5e9, host_queue=200) as simulation:
        workers, chance = simulation.start_job("job", HOSTS, program), random.Random(seed)
        simulation.every(0.003, lambda: chance.choice(workers).pause(chance.uniform(1e-6, 0.004)))
        assert simulation.run()
        assert workers[0].engine.statistics()["chunks_repaired"] > 300
        assert workers[0].finished < 0.4  # Virtual seconds.
