"""Zeros stay off the links, and the result has the bits that it would have if they were sent."""

import ml_dtypes
import numpy as np
import pytest

from support.traffic import cabled, routed, run
from wiresum.testbed.routed import Machine
from wiresum.testbed.simulator import RoutedSimulation
from wiresum.testbed.simulator.campaign import reference

ROWS, WIDTH = 2000, 100
HOSTS = [1, 2, 3, 4]
HEADER_BYTES, PACKET_BYTES = 64, 64 + 1408


def tables(ranks=4, dtype=np.float32, filled=0.02):
    chance = np.random.default_rng(1)
    values = chance.normal(size=(ranks, ROWS, WIDTH)) * 10 ** chance.uniform(0, 2, (ROWS, 1))
    # The product leaves negative zeros, as a masked gradient has.
    return (values * (chance.random((ranks, ROWS, 1)) < filled)).astype(dtype).reshape(ranks, -1)


def allreduce(inputs, **arguments):
    return lambda comm: comm.allreduce(inputs[comm.rank].copy(), **arguments)


def assert_all_agree(results, wanted):
    assert all(reference.agrees(result, wanted) for result in results)


def filled_chunks(inputs):
    """For each rank and chunk of 352 values, whether any of them is not zero."""
    return np.logical_or.reduceat(inputs != 0, range(0, inputs.shape[1], 352), axis=1)


@pytest.mark.parametrize(
    ("network", "hosts", "settings"),
    [
        (lambda: cabled("star:4"), HOSTS, {}),
        (lambda: cabled("star:4"), HOSTS, {"algorithm": "ring"}),
        (lambda: cabled("star:4"), HOSTS, {"window": 1}),
        (lambda: cabled("star:4", slots=0), HOSTS, {"algorithm": "switch"}),
        (lambda: cabled("star:4", mtu=9000), HOSTS, {}),
        (lambda: cabled("leafspine:2,3,2"), range(1, 7), {"loss": 0.03}),
        (lambda: cabled("star:4"), [1, 2, 1, 3, 1], {"loss": 0.03}),
        (lambda: cabled("star:4"), [1, 1, 1], {}),
        (lambda: routed([0, 0, 1, 1]), [1, 2, 3, 4, 4], {"loss": 0.01}),
    ],
    ids=["star", "ring", "window", "no slots", "jumbo", "loss", "shared", "one host", "routed"],
)
def test_every_route_skips_zeros_and_gives_the_same_bits(network, hosts, settings):
    inputs = tables(len(hosts))
    done = run(network(), hosts, allreduce(inputs), **settings)
    assert_all_agree(done.results, reference.expected(inputs, "sum", False, 32))
    assert min(stats.chunks_skipped for stats in done.stats) > 10


@pytest.mark.parametrize(
    ("dtype", "op", "exact", "lanes"),
    [
        (np.float32, "avg", False, 16),
        (np.float32, "sum", False, 8),
        (ml_dtypes.bfloat16, "sum", False, 32),
        (np.int32, "avg", False, 32),
        (np.int64, "min", False, 32),
        (np.float64, "sum", False, 32),
        (np.float32, "prod", True, 32),
    ],
)
def test_every_kind_of_reduction_skips_zeros(dtype, op, exact, lanes):
    inputs = tables(dtype=dtype, filled=0.005) + dtype(0)
    done = run(cabled("star:4"), HOSTS, allreduce(inputs, op=op, exact=exact, lanes=lanes))
    assert_all_agree(done.results, reference.expected(inputs, op, exact, lanes))
    assert done.most("bytes_received") < inputs[0].nbytes / 5


def test_only_chunks_that_are_filled_somewhere_travel_and_a_sole_holder_sends_alone():
    inputs = tables()
    filled = filled_chunks(inputs)
    holders = filled.sum(axis=0)
    done = run(cabled("star:4"), HOSTS, allreduce(inputs))
    for own, stats in zip(filled, done.stats, strict=True):
        assert stats.chunks_skipped == (holders == 0).sum()
        assert stats.chunks_in_switch + stats.chunks_on_host == (holders > 0).sum()
        # A few chunks find no turn of their holder's, and the survey takes two.
        payloads = (own | (holders > 1)).sum() + 20
        assert stats.bytes_sent < payloads * PACKET_BYTES + (holders > 0).sum() * HEADER_BYTES


def test_a_tensor_of_zeros_costs_under_a_hundredth():
    done = run(cabled("star:4"), HOSTS, lambda comm: comm.allreduce(np.full(1 << 20, -0.0, "f")))
    assert all(result.tobytes() == bytes(4 << 20) for result in done.results)
    assert done.most("bytes_received") < (4 << 20) / 100


def test_a_dense_tensor_has_no_survey():
    done = run(cabled("star:4"), HOSTS, allreduce(np.ones((4, 100 * 352), np.float32)))
    assert done.most("packets_sent") == done.most("chunks_in_switch") + 1 == 101


def test_zeros_do_not_turn_one_holders_chunks_away_from_a_server():
    def seconds(zeros):
        inputs = np.zeros((4, 300_000), np.float32)
        inputs[0, zeros:] = 1
        simulation = RoutedSimulation(
            [*(Machine(f"h{n}") for n in HOSTS), Machine("spare", rate=10**10)]
        )
        simulation.start_server("spare")
        done = run(simulation, HOSTS, lambda comm: [allreduce(inputs)(comm) for _ in range(8)][-1])
        assert_all_agree(done.results, inputs[0])
        return done.seconds

    assert seconds(50_000) < seconds(0)


def test_an_exact_sum_keeps_its_negative_zeros():
    inputs = np.zeros((4, 50_000))
    inputs[:, 30_000:30_500] = -0.0
    done = run(cabled("star:4"), HOSTS, allreduce(inputs))
    assert all(result.tobytes() == inputs[0].tobytes() for result in done.results)
    assert done.most("chunks_skipped") > 200


def test_a_non_finite_value_among_zeros_reaches_everyone():
    inputs = tables()
    inputs[2, [5, 100_000]] = np.inf, np.nan
    done = run(cabled("star:4"), HOSTS, allreduce(inputs))
    assert_all_agree(done.results, reference.expected(inputs, "sum", False, 32))


def test_a_residual_is_sent_though_the_values_are_zero():
    def call(comm):
        residual = np.zeros(100_000, np.float32)
        residual[70_000] = comm.rank == 1
        return comm.allreduce(np.zeros_like(residual), lanes=16, residual=residual), residual

    done = run(cabled("star:4"), HOSTS, call)
    assert done.most("chunks_skipped") > 100
    for result, residual in done.results:
        assert (np.flatnonzero(result).tolist(), result.max()) == ([70_000], 1)
        assert not residual.any()


def test_an_output_apart_from_the_input_gets_its_zeros():
    inputs = tables()

    def call(comm):
        return comm.reduce_scatter(inputs[comm.rank], np.full(ROWS * WIDTH // 4, 7, np.float32))

    done = run(cabled("star:4"), HOSTS, call)
    wanted = reference.expected(inputs, "sum", False, 32)
    assert reference.agrees(np.concatenate(done.results), wanted)
    assert done.most("chunks_skipped") > 100


def test_zeros_on_their_way_to_a_host_are_bare_headers():
    """One rank's values fill every chunk, so nothing is skipped."""
    inputs = np.zeros((4, 50_000))
    inputs[0] = 1
    done = run(cabled("star:4"), HOSTS, allreduce(inputs))
    assert_all_agree(done.results, inputs[0])
    assert done.most("chunks_skipped") == 0
    assert max(stats.bytes_sent for stats in done.stats[1:]) < 0.35 * inputs[0].nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_payload_travels_without_the_zeros_at_its_end(dtype):
    rows = np.zeros((4, 200, 1408 // np.dtype(dtype).itemsize), dtype)
    rows[..., :9] = np.arange(1, 10)
    inputs = rows.reshape(4, -1)
    done = run(cabled("star:4"), HOSTS, allreduce(inputs), algorithm="ring", loss=0.01)
    assert_all_agree(done.results, 4 * inputs[0])
    assert done.most("bytes_received") < inputs[0].nbytes / 3
