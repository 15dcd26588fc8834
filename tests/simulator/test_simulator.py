"""The simulator as a library: its links, its clock and its workers."""

import numpy as np
import pytest

from wiresum import DeadlineError, InputError
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Faults, Simulation

STAR = load_topology("star:2")
PAIR = ["h1", "h2"]


def summing(chunks):
    def program(worker):
        values = np.full(352 * chunks, worker.rank + 1, np.int32)
        yield worker.allreduce(values)
        assert (values == worker.size * (worker.size + 1) // 2).all()

    return program


def test_a_frame_takes_its_length_at_the_rate_plus_the_delay():
    with Simulation(STAR, rate=1e8, delay=0.001, traces=True) as simulation:
        simulation.start_job("job", PAIR, summing(1))
        simulation.run()
        frames = [record for record in simulation.take_trace() if record.wire]
    sent, arrived, *_ = (record for record in frames if record.wire is frames[0].wire)
    assert (sent.fate, arrived.fate) == ("sent", "arrived")
    assert arrived.nanoseconds == pytest.approx(1e6 + sent.length * 80, abs=2)


def test_a_long_sum_fills_its_link_and_never_exceeds_it():
    with Simulation(STAR, rate=1e8) as simulation:
        totals = []
        simulation.every(0.01, lambda: totals.append(simulation.wires[0].counts().bytes))
        simulation.start_job("job", PAIR, summing(1000))
        simulation.run()
    assert len(totals) == 12
    assert np.diff(totals) == pytest.approx(1e8 / 8 * 0.01, abs=1514)


def test_a_slow_uplink_marks_and_its_short_queue_drops():
    with Simulation(load_topology("star:8"), slots=0, queue=80) as simulation:
        hosts = ["h1"] * 4 + [f"h{number}" for number in range(2, 9)]
        workers = simulation.start_job("job", hosts, summing(300))
        simulation.run()
        assert simulation.switches["s1"].events(workers[0].job.job_id)["marked"]
        assert sum(wire.counts().queue_full for wire in simulation.wires)


def test_jobs_arrive_compute_and_leave():
    def program(worker):
        yield 0.25
        yield from summing(4)(worker)

    with Simulation(STAR) as simulation:
        workers = []
        simulation.after(1, lambda: workers.extend(simulation.start_job("job", PAIR, program)))
        assert not simulation.run(until=1.1)
        assert (simulation.now, len(simulation.plane.jobs)) == (1.1, 1)
        assert simulation.run()
        assert not simulation.plane.jobs
    assert [worker.started for worker in workers] == [1, 1]
    assert [worker.finished for worker in workers] == pytest.approx([1.25, 1.25], abs=0.001)


def test_a_program_can_wait_for_whichever_operation_ends_first():
    ended = []

    def program(worker):
        if worker.rank:
            for ordinal in (1, 0):
                yield 1
                yield worker.engine.send(0, (0, ordinal), np.zeros(1))
            return
        receives = [worker.engine.expect(1, (0, ordinal), np.zeros(1)) for ordinal in (0, 1)]
        for _ in receives:
            yield None
            ended.append([receive.wait(0) for receive in receives])

    with Simulation(STAR) as simulation:
        simulation.start_job("job", PAIR, program)
        simulation.run()
    assert ended == [[False, True], [True, True]]


def test_a_program_may_block_in_the_librarys_calls():
    seen = {}

    def program(worker):
        worker.sleep(2 * worker.rank)
        work = worker.comm.iallreduce(np.ones(1000))
        if worker.rank == 0:
            with pytest.raises(DeadlineError, match="still running"):
                work.wait(timeout=0.5)
            seen["gave up at"] = worker.now
        with worker.comm.subgroup([1, 0]) as swapped:
            seen[worker.rank] = work.wait()[0], swapped.allgather(np.array(worker.rank)).tolist()

    with Simulation(STAR) as simulation:
        simulation.start_job("job", PAIR, program)
        assert simulation.run()
        assert not simulation.plane.jobs
    assert seen == {"gave up at": 0.5, 0: (2, [1, 0]), 1: (2, [1, 0])}


def test_a_programs_exception_ends_the_run_and_closing_unwinds_the_others():
    unwound = []

    def program(worker):
        try:
            worker.sleep(1 + worker.rank)
            raise KeyError(worker.rank)
        finally:
            unwound.append(worker.rank)

    with Simulation(STAR) as simulation:
        simulation.start_job("job", PAIR, program)
        with pytest.raises(KeyError, match="0"):
            simulation.run()
        assert unwound == [0]
    assert unwound == [0, 1]


def test_only_a_workers_own_program_may_block():
    with Simulation(STAR) as simulation:
        first, _ = simulation.start_job("job", PAIR, lambda worker: worker.sleep(1))
        with pytest.raises(InputError, match="only the program of rank 0 of job"):
            first.comm.barrier()


def test_a_stopped_worker_goes_on_where_it_was():
    with Simulation(STAR) as simulation:
        workers = simulation.start_job("job", PAIR, summing(100), window=4)
        simulation.after(0.0005, lambda: workers[1].pause(2))
        simulation.run()
    assert [worker.finished for worker in workers] == pytest.approx([2, 2], abs=0.1)


def test_288_workers_in_nine_jobs():
    topology = load_topology("leafspine:4,12,24")
    with Simulation(topology) as simulation:
        hosts = [host.name for host in topology.hosts]
        jobs = [simulation.start_job(f"job{n}", hosts[n::9], summing(8)) for n in range(9)]
        assert simulation.run()
        chunks = {worker.engine.statistics()["chunks_in_switch"] for job in jobs for worker in job}
    assert chunks == {8}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: Simulation(STAR, rate=0), "needs a rate"),
        (lambda _: Simulation(STAR, queue=0), "at least one frame"),
        (lambda simulation: simulation.after(-1, print), "a time must be"),
        (lambda simulation: simulation.every(0, print), "a period must be"),
        (lambda simulation: simulation.wires[0].set_faults(Faults(loss=2)), "from 0 to 1"),
        (lambda simulation: simulation.restart_switch("s9", 1), "no switch 's9'"),
        (lambda simulation: simulation.start_job("a", ["h1", "h9"], summing(1)), "no host 'h9'"),
        (lambda simulation: simulation.start_job("a", [], summing(1)), "needs a host"),
        (lambda simulation: simulation.start_job("a", PAIR, summing(1), timeout=0), "timeout"),
        (lambda simulation: simulation.start_job("a", PAIR, print, algorithm="tree"), "not 'tree'"),
    ],
)
def test_bad_input_is_named_and_leaves_the_simulation_usable(mistake, message):
    with Simulation(STAR) as simulation:
        with pytest.raises(InputError, match=message):
            mistake(simulation)
        simulation.start_job("a", PAIR, summing(1))
        assert simulation.run()


def test_a_program_may_yield_numpys_numbers():
    def program(worker):
        yield np.float32(0.5)
        yield np.int64(1)

    with Simulation(STAR) as simulation:
        workers = simulation.start_job("job", PAIR, program)
        assert simulation.run()
        assert workers[0].finished == pytest.approx(1.5)
