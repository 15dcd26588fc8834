"""16-bit floats go to their owners as they are, where that is less to send, with the same bits."""

import ml_dtypes
import numpy as np
import pytest

from support.traffic import cabled, routed
from wiresum.testbed.simulator import Faults

VALUES = 30_001


def run(simulation, hosts, dtype, algorithm="auto", op="sum", loss=0.0, abstains=None):
    """Returns the result's bits, and rank 0's counters."""
    results = []

    def program(worker):
        chance = np.random.default_rng(worker.rank)
        tensor = (chance.normal(size=VALUES) * 10 ** chance.uniform(-6, 3, VALUES)).astype(dtype)
        tensor[400 * worker.rank] = np.inf  # Each block that has one shares a packet with others.
        if worker.rank == abstains:
            worker.comm._poster._votes_raw = lambda: False
        results.append((worker.comm.allreduce(tensor, op).tobytes(), worker.comm.stats()))

    with simulation:
        simulation.start_job("job", [f"h{host}" for host in hosts], program, algorithm=algorithm)
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=loss))
        assert simulation.run()
    assert len({bits for bits, _ in results}) == 1
    return results[0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("op", "mtu", "loss"), [("sum", 1500, 0), ("avg", 9000, 0.05)])
def test_the_bits_are_those_of_the_lanes(dtype, op, mtu, loss):
    raw, stats = run(cabled("star:3", mtu), [1, 2, 3], dtype, op=op, loss=loss)
    in_lanes, lanes_stats = run(cabled("star:3"), [1, 2, 3], dtype, "switch", op)
    assert raw == in_lanes
    assert stats.chunks_in_switch == 0 < lanes_stats.chunks_in_switch


@pytest.mark.parametrize(
    ("network", "hosts", "is_raw"),
    [
        (lambda: cabled("star:8"), range(1, 9), True),
        (lambda: cabled("leafspine:1,2,2"), range(1, 5), True),
        (lambda: cabled("leafspine:1,2,4"), range(1, 9), False),
        (lambda: cabled("star:4"), [1, 1, 2, 2, 3, 3, 4, 4], False),
        (lambda: routed([0] * 4), range(1, 5), True),
        (lambda: routed([0] * 4), [1, 1, 2, 2, 3, 3, 4, 4], True),
        (lambda: routed([0] * 4 + [1] * 4), range(1, 9), False),
    ],
    ids=["star", "small racks", "large racks", "shared", "direct", "shared direct", "sites"],
)
def test_values_travel_raw_only_where_that_spares_the_busiest_link(network, hosts, is_raw):
    _, stats = run(network(), hosts, ml_dtypes.bfloat16)
    values_in_a_chunk = 704 if is_raw else 352
    assert stats.chunks_in_switch + stats.chunks_on_host == -(-VALUES // values_in_a_chunk)


@pytest.mark.parametrize("hosts", [[1, 2, 3], range(1, 10)], ids=["few ranks", "many ranks"])
def test_a_rank_that_does_not_vote_keeps_the_job_in_lanes(hosts):
    """One of an earlier release sends the same handshake, and cannot take raw values."""
    raw, _ = run(cabled("star:9"), hosts, np.float16)
    bits, stats = run(cabled("star:9"), hosts, np.float16, abstains=1)
    assert bits == raw
    assert stats.chunks_in_switch + stats.chunks_on_host == -(-VALUES // 352)
