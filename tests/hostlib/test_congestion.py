"""The congestion controls, in the simulator's virtual time."""

import random
from dataclasses import replace

import numpy as np
import pytest

import wiresum
from support.ranks import Ranks
from wiresum.common.congestion import CONTROLS
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Faults, Simulation

CHUNK, RATE = 1408, 10**8
STEP_CHUNKS = 600
CALL_SECONDS = STEP_CHUNKS * 1514 * 8 / RATE
FABRIC = load_topology("leafspine:1,2,2")
FABRIC = replace(FABRIC, links=tuple(replace(link, rate=RATE) for link in FABRIC.links))


def train(control, steps, jobs=1, jitter=0.0, messages=False):
    """Runs `steps`, each a list of pauses and chunks. Gives their times and a rank's counters."""
    ends = []

    def program(worker):
        for number, step in enumerate(steps):
            for pause, chunks in step:
                yield pause
                if not chunks:
                    worker.engine.mark_step()
                    continue
                data = np.ones(chunks * CHUNK // 4, np.int32)
                if messages:
                    post = worker.engine.expect if worker.rank else worker.engine.send
                    yield post(1 - worker.rank, (1, number), data.view(np.uint8))
                else:
                    yield worker.allreduce(data)
                    assert (data == 2).all()
            if (worker.job.name, worker.rank) == ("0", 0):
                ends.append(worker.now)

    with Simulation(FABRIC, rate=2 * RATE, delay=25e-6) as simulation:
        for wire in simulation.wires if jitter else ():
            wire.set_faults(Faults(reorder=1, reorder_delay=jitter))
        workers_by_job = [
            simulation.start_job(str(n), [f"h{n + 1}", f"h{n + 3}"], program, congestion=control)
            for n in range(jobs)
        ]
        assert simulation.run()
        return np.diff(ends, prepend=0), workers_by_job[0][0].engine.statistics()


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("messages", [False, True], ids=["sums", "messages"])
def test_each_control_fills_a_slow_uplink_without_overflowing_it(control, messages):
    times, counters = train(control, [[(0, STEP_CHUNKS)]] * 3, messages=messages)
    assert times[-1] < 1.05 * CALL_SECONDS
    assert counters["retransmits"] == 0


@pytest.mark.parametrize("messages", [False, True], ids=["sums", "messages"])
def test_two_jobs_take_turns_under_mlcc(messages):
    steps = [[(CALL_SECONDS, STEP_CHUNKS)]] * 20
    times, _ = train("mlcc", steps, jobs=2, messages=messages)
    assert times[0] > 2.7 * CALL_SECONDS
    assert times[-5:].mean() < 2.1 * CALL_SECONDS


@pytest.mark.parametrize("jitter", [0, 200e-6])
def test_a_job_alone_loses_nothing_to_mlcc(jitter):
    steps = [[(CALL_SECONDS, STEP_CHUNKS)]] * 10
    ours, base = (train(name, steps, jitter=jitter)[0].sum() for name in ("mlcc", "dctcp"))
    assert ours < 1.02 * base


def test_a_step_of_many_buckets_is_learned_and_followed_when_it_changes():
    def steps(chunks):
        return [[(0.03, chunks), (0.004, chunks), (0.008, chunks)]] * 5

    assert train("mlcc", steps(200))[1]["step_bytes"] == 600 * CHUNK
    assert train("mlcc", steps(200) + steps(300))[1]["step_bytes"] == 900 * CHUNK


def test_a_program_may_mark_steps_that_no_pause_shows():
    assert train("mlcc", [[(0, 300), (0, 300)]] * 5)[1]["step_bytes"] == 0
    assert train("mlcc", [[(0, 0), (0, 300), (0, 300)]] * 5)[1]["step_bytes"] == 600 * CHUNK


def test_without_a_rhythm_mlcc_is_dctcp():
    chance = random.Random(1)
    steps = [[(chance.uniform(0.01, 0.05), 100 * 3 ** (n % 3) + 40 * n * n)] for n in range(8)]
    assert (train("mlcc", steps, jobs=2)[0] == train("dctcp", steps, jobs=2)[0]).all()


def test_the_variable_chooses_and_a_wrong_name_is_refused(fabric, monkeypatch):
    monkeypatch.setenv("WIRESUM_CONGESTION", "cubic")
    with pytest.raises(wiresum.InputError, match="cubic"):
        wiresum.init(rank=0, size=1, controller=fabric.controller, job="any")
    with Ranks(fabric, 2, congestion="reno") as ranks:
        ranks.each(lambda comm: comm.mark_step())
        assert (ranks.allreduce([np.ones(9000, np.int32)] * 2) == 2).all()


def test_messages_in_opposite_directions_both_fill_their_links():
    size = 4 << 20

    def program(worker):
        yield 0.001 * worker.rank
        peer, ours, theirs = 1 - worker.rank, np.zeros(size, np.uint8), np.empty(size, np.uint8)
        yield [worker.engine.expect(peer, (1, 1), theirs), worker.engine.send(peer, (1, 1), ours)]

    with Simulation(load_topology("star:2"), rate=RATE, delay=1e-4) as simulation:
        workers = simulation.start_job("both", ["h1", "h2"], program)
        assert simulation.run()
        assert max(worker.finished for worker in workers) < 1.1 * size / CHUNK * 1514 * 8 / RATE


def test_a_small_job_is_not_starved_beside_a_large_one():
    def small_jobs_mean(control):
        ends = []

        def program(worker):
            is_small = worker.job.name == "small"
            data = np.zeros((1 if is_small else 8) * STEP_CHUNKS * CHUNK // 4, np.int32)
            for _ in range(60 if is_small else 11):
                yield CALL_SECONDS * (2.3 if is_small else 13)
                yield worker.allreduce(data)
                if is_small and worker.rank == 0:
                    ends.append(worker.now)

        with Simulation(FABRIC, rate=RATE, delay=25e-6) as simulation:
            simulation.start_job("small", ["h1", "h3"], program, congestion=control)
            simulation.start_job("large", ["h2", "h4"], program, congestion=control)
            assert simulation.run()
        return np.diff(ends[25:]).mean()

    assert small_jobs_mean("mlcc") < 1.06 * small_jobs_mean("reno")


@pytest.mark.parametrize("call", ["allgather", "alltoall"])
def test_the_messages_of_a_collective_keep_in_step_and_so_fill_every_link(call):
    part, ranks, times = 1500 * CHUNK, 4, []

    def program(worker):
        whole, out = np.full(ranks * part, worker.rank, np.uint8), np.empty(ranks * part, np.uint8)
        for _ in range(2):
            start = worker.now
            getattr(worker.comm, call)(whole[:part] if call == "allgather" else whole, out)
            times.append(worker.now - start)
        assert (np.arange(ranks) == out.reshape(ranks, part).T).all()

    with Simulation(load_topology(f"star:{ranks}"), rate=RATE, delay=25e-6) as simulation:
        simulation.start_job("job", [f"h{n + 1}" for n in range(ranks)], program)
        assert simulation.run()
    assert max(times) < 1.04 * (ranks - 1) * part / CHUNK * 1514 * 8 / RATE


def test_an_allgather_that_keeps_in_step_still_gets_its_share_beside_a_sum():
    ends = {}

    def program(worker):
        data = np.ones(3000 * CHUNK // 4, np.int32)
        if worker.job.name == "sum":
            worker.comm.allreduce(np.tile(data, 2))
        else:
            worker.comm.allgather(data[: data.size // 3])
        ends[worker.job.name] = worker.now

    with Simulation(load_topology("star:4"), rate=RATE, delay=25e-6) as simulation:
        for name in ("sum", "allgather"):
            simulation.start_job(name, ["h1", "h2", "h3", "h4"], program)
        assert simulation.run()
    assert ends["allgather"] < 3 * 3000 * 1514 * 8 / RATE


def test_a_slow_flow_is_acknowledged_for_several_segments_at_once():
    segments = 500

    def program(worker):
        post = worker.engine.expect if worker.rank else worker.engine.send
        yield post(1 - worker.rank, (1, 1), np.zeros(segments * CHUNK, np.uint8))

    with Simulation(load_topology("star:2"), rate=RATE / 10) as simulation:
        _, receiver = simulation.start_job("job", ["h1", "h2"], program)
        assert simulation.run()
        assert receiver.engine.statistics()["packets_sent"] < segments / 4
