"""Several ranks on a host, in virtual time: their bits, their links' loads, and large jobs."""

import numpy as np
import pytest

from wiresum import InputError, MismatchError, PeerError
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Simulation

LAYOUTS = {
    "one host": "11111111",
    "two hosts": "11112222",
    "four hosts": "11223344",
    "uneven": "11123344",
    "interleaved": "21321412",
}
LENGTH = 8 * 40_000


def run_job(layout, program, topology="star:8", **terms):
    """Returns what each rank's program did, and the most bytes that any wire carried."""
    results = {}

    def keep(worker):
        results[worker.rank] = program(worker)

    with Simulation(load_topology(topology), queue=4096) as simulation:
        simulation.start_job("job", [f"h{host}" for host in layout], keep, **terms)
        assert simulation.run()
        busiest = max(wire.counts().bytes for wire in simulation.wires)
    return [results[rank] for rank in sorted(results)], busiest


def gradient(rank):
    generator = np.random.default_rng(rank)
    return (generator.normal(size=LENGTH) * 10 ** generator.uniform(-3, 3)).astype(np.float32)


def sum_of_gradients(worker):
    return worker.comm.allreduce(gradient(worker.rank))


@pytest.fixture(scope="module")
def sum_on_own_hosts():
    return run_job("12345678", sum_of_gradients)[0][0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sum_keeps_its_bits_and_crosses_each_link_once(layout, sum_on_own_hosts):
    sums, busiest = run_job(LAYOUTS[layout], sum_of_gradients)
    assert {each.tobytes() for each in sums} == {sum_on_own_hosts.tobytes()}
    assert busiest < (1.1 * sum_on_own_hosts.nbytes if layout != "one host" else 1)


def test_the_ring_runs_between_hosts(sum_on_own_hosts):
    sums, busiest = run_job(LAYOUTS["interleaved"], sum_of_gradients, algorithm="ring")
    assert {each.tobytes() for each in sums} == {sum_on_own_hosts.tobytes()}
    assert busiest < 1.1 * 1.5 * sum_on_own_hosts.nbytes


def test_ranks_that_cannot_share_memory_each_use_the_link(sum_on_own_hosts):
    sums, busiest = run_job(LAYOUTS["two hosts"], sum_of_gradients, isolated=[1, 2])
    assert {each.tobytes() for each in sums} == {sum_on_own_hosts.tobytes()}
    assert 3 < busiest / sum_on_own_hosts.nbytes < 3.3


@pytest.mark.parametrize(
    ("call", "tensors_between_hosts"),
    [
        (lambda comm, x: comm.broadcast(x, root=5), 1),
        (lambda comm, x: comm.allgather(x[: LENGTH // 8]), 0.5),
        (lambda comm, x: comm.alltoall(x), 2),
        (lambda comm, x: comm.gather(x[: LENGTH // 8], root=1), 0.5),
        (lambda comm, x: comm.scatter(x, out=x[: LENGTH // 8].copy(), root=1), 0.5),
        (lambda comm, x: comm.reduce_scatter(x), 0.5),
    ],
    ids=["broadcast", "allgather", "alltoall", "gather", "scatter", "reduce_scatter"],
)
def test_only_bytes_for_another_host_cross_the_link(call, tensors_between_hosts):
    def program(worker):
        result = call(worker.comm, gradient(worker.rank))
        return None if result is None else result.tobytes()

    results, busiest = run_job(LAYOUTS["two hosts"], program)
    assert results == run_job("12345678", program)[0]
    assert 1 < busiest / (tensors_between_hosts * 4 * LENGTH) < 1.2


def with_ties(values):
    """Zeros of either sign and different NaNs, among which only the ranks' order decides."""
    values[::3] = np.copysign(0, values[::3])
    values.view(np.uint32)[1::7] |= 0x7FC00000
    return values


@pytest.mark.parametrize(
    ("layout", "convert", "op", "tensors"),
    [
        ("two hosts", with_ties, "max", 1),
        ("two hosts", lambda x: x.astype(np.float16), "min", 1),
        ("two hosts", lambda x: x.view(np.int64), "avg", 1),
        ("two hosts", lambda x: x > 0, "prod", 1),
        ("two hosts", lambda x: x.astype(np.float64), "sum", 2.5),
        ("interleaved", lambda x: x.view(np.int16), "prod", 1.5),
        ("interleaved", with_ties, "max", 2.5),
    ],
)
def test_a_host_reduces_its_own_values_where_that_keeps_the_bits(layout, convert, op, tensors):
    def program(worker):
        return worker.comm.allreduce(convert(gradient(worker.rank)), op=op).tobytes()

    results, busiest = run_job(LAYOUTS[layout], program)
    assert results == run_job("12345678", program)[0]
    assert 1 < busiest / (tensors * len(results[0])) < 1.2


def test_a_dead_neighbour_is_named():
    def program(worker):
        if worker.rank == 2:
            worker.kill()
            worker.sleep(1)
        with pytest.raises(PeerError, match="rank 2 died"):
            sum_of_gradients(worker)
        return worker.comm.shrink().gone

    assert run_job(LAYOUTS["two hosts"], program)[0] == [(2,)] * 7


def test_a_job_with_too_many_domains_is_refused():
    with pytest.raises(InputError, match="257 domains"):
        run_job("1" * 257, sum_of_gradients, isolated=range(257))


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("hosts", [128, 256])
def test_a_job_of_eight_ranks_on_each_of_many_hosts(hosts):
    size, values = 8 * hosts, np.arange(3000)

    def program(worker):
        comm, rank = worker.comm, worker.rank
        with pytest.raises(MismatchError, match=rf"rank {size - 1} called allreduce\(2 x"):
            comm.allreduce(np.ones(1 + (rank == size - 1)))
        assert comm.broadcast(np.array([rank]), root=size - 2) == size - 2
        integers = comm.allreduce((values + rank).astype(np.int32))
        floats = comm.allreduce((values % 8 + rank % 2).astype(np.float32))
        return (integers == size * values + size * (size - 1) // 2).all() and (
            floats == size * (values % 8 + 0.5)
        ).all()

    layout = [1 + rank // 8 for rank in range(size)]
    results, _ = run_job(layout, program, f"leafspine:2,{hosts // 32},32", window=8)
    assert results == [True] * size
