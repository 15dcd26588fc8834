"""Eight-bit lanes against what docs/numbers.md promises."""

import math

import numpy as np
import pytest

from support.simulated_ranks import finish, lose, simulate
from support.sums import HALVES, random_inputs
from wiresum import InputError
from wiresum._calls.signature import Signature

GROUP, BLOCK = 128, 1408
TYPES = [np.dtype(np.float32), *HALVES]
FLIPS = 0x03707344_13198A2E_85A308D3_243F6A88
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(GROUP)] for i in range(GROUP)])
ROTATION = HADAMARD * [(-1) ** (FLIPS >> j & 1) for j in range(GROUP)] / math.sqrt(GROUP)


def simulated_sums(steps, op="sum", residuals=None, **options):
    """Each step has every rank's input."""

    def program(comm):
        residual, results = None if residuals is None else residuals[comm.rank], []
        for inputs in steps:
            work = comm.iallreduce(inputs[comm.rank].copy(), op, lanes=8, residual=residual)
            results += yield from finish([work])
        return np.array(results)

    results = simulate(program, len(steps[0]), **options)
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def by_group(values):
    """The last axis becomes blocks, groups and values, with zeros at its end."""
    values = np.array(values).astype(float)
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % BLOCK)]
    return np.pad(values, padding).reshape(*values.shape[:-1], -1, BLOCK // GROUP, GROUP)


def assert_within_bound(result, inputs, op):
    size, groups = len(inputs), by_group(inputs)
    divisor = size if op == "avg" else 1
    largest = np.abs(groups @ ROTATION.T).max(axis=(0, 2, 3))
    bound = size * 2.0 ** (math.ceil(math.log2(size)) - 7) * largest / divisor
    error = np.sqrt(np.square(by_group(result) - groups.sum(axis=0) / divisor).mean(axis=2))
    assert (error <= bound[:, None]).all()


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("size", [2, 3, 4, 16])
def test_the_error_is_within_the_bound(size, dtype, op):
    scales = np.repeat(2.0 ** np.array([0, -9, 6, -3, 1]), 2001)
    inputs = [(values * scales).astype(dtype) for values in random_inputs(size, scales.size)]
    assert_within_bound(simulated_sums([inputs], op, window=4)[0], inputs, op)


@pytest.mark.parametrize("size", [2, 4, 16])
def test_the_largest_sums_of_either_sign_do_not_disturb_their_neighbours(size):
    rotated = np.random.default_rng(0).choice([-0.999, 0, 0.999], (2 * BLOCK // GROUP, GROUP))
    inputs = [(rotated @ ROTATION * math.sqrt(GROUP)).astype(np.float32).ravel()] * size
    result = simulated_sums([inputs], "avg")[0].reshape(-1, GROUP) @ ROTATION.T / math.sqrt(GROUP)
    assert np.allclose(result, np.sign(rotated) * (1 - size / 128), rtol=0, atol=1e-6)


def test_one_large_value_leaves_its_neighbours_their_bits():
    inputs = random_inputs(4, 4 * BLOCK)
    inputs[0][::BLOCK] = 200  # Unrotated, it would make a unit 8, and all the others zero.
    true = np.sum(inputs, axis=0)
    assert (simulated_sums([inputs])[0] - true).std() < 0.4 * true[1:BLOCK].std()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_an_overflow_fills_its_block_and_the_bits_depend_on_neither_frames_nor_route(dtype):
    inputs = random_inputs(3, 40_000, dtype)
    inputs[1][1500], inputs[2][[9000, 39_999]] = np.inf, [np.nan, -np.inf]
    routes = [{}, {"mtu": 9000}, {"ring": True}, {"slots": 1, "window": 2}, {"planners": (0, 1, 2)}]
    outcomes = set()
    for options in [*routes, {"disturb": lose(0.05)}]:
        residuals = np.full((3, 40_000), 1e-3, np.float32)
        [result] = simulated_sums([inputs], residuals=residuals, **options)
        outcomes.add(result.tobytes() + residuals.tobytes())
    assert len(outcomes) == 1
    is_spoilt = np.isin(np.arange(40_000) // BLOCK, [1, 6, 28])
    assert np.array_equal(np.isnan(result.astype(float)), is_spoilt)
    assert np.isfinite(residuals).all()
    assert not residuals[:, is_spoilt].any()


@pytest.mark.parametrize("size", [4, 16])
@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
def test_with_feedback_errors_do_not_add_up(size, dtype):
    inputs, residuals = random_inputs(size, 1500, dtype), np.zeros((size, 1500), np.float32)
    true = 50 * np.sum(inputs, axis=0, dtype=float)
    without = simulated_sums([inputs] * 50).sum(axis=0, dtype=float)
    total = simulated_sums([inputs] * 50, residuals=residuals).sum(axis=0, dtype=float)
    assert (total - true).std() < (without - true).std() / 30
    rounding = 50 * np.finfo(dtype).eps * 4 * size
    assert np.allclose(total + residuals.sum(axis=0), true, rtol=0, atol=rounding)


def test_a_group_of_zeros_gives_positive_zeros_and_keeps_no_residual():
    inputs, residuals = np.array(random_inputs(3, 3 * BLOCK)), np.zeros((3, 3 * BLOCK), np.float32)
    zeros = slice(BLOCK - GROUP, 2 * BLOCK)
    inputs[:, zeros], inputs[0] = -0.0, 0
    [result] = simulated_sums([inputs], "avg", residuals)
    assert not result[zeros].view(np.uint32).any()
    assert not residuals[:, zeros].any()
    assert residuals.any(axis=1).tolist() == [False, True, True]


def test_the_residual_of_values_that_have_become_zero_runs_out():
    inputs, residuals = np.array(random_inputs(4, 2000)), np.zeros((4, 2000), np.float32)
    results = simulated_sums([inputs] + [0 * inputs] * 30, residuals=residuals)
    assert results[1].any()
    assert not results[-1].any()
    assert not residuals.any()


def test_the_switches_sum_a_quarter_as_many_chunks(three):
    def chunks(comm):
        before = comm.stats()
        comm.allreduce(np.ones(30 * BLOCK, np.float32), lanes=8)
        return [
            comm.stats()[name] - before[name] for name in ("chunks_in_switch", "chunks_on_host")
        ]

    in_switch, on_host = three.each(chunks)[0]
    assert in_switch + on_host == 30
    assert in_switch > on_host


def test_reduce_and_reduce_scatter_give_the_bits_of_allreduce(three):
    inputs = random_inputs(3, 9000)
    whole = three.allreduce(inputs, lanes=8)
    parts = three.each(lambda comm: comm.reduce_scatter(inputs[comm.rank], lanes=8))
    at_root = three.each(lambda comm: comm.reduce(inputs[comm.rank].copy(), 1, lanes=8))[1]
    assert np.concatenate(parts).tobytes() == at_root.tobytes() == whole.tobytes()


def test_seventeen_ranks_are_refused_and_can_go_on():
    def program(comm):
        with pytest.raises(InputError, match=r"too few bits for each of 17 ranks.* up to 16"):
            comm.allreduce(np.ones(2000, np.float32), lanes=8)
        return (yield from finish([comm.iallreduce(np.ones(1))]))[0].item()

    assert simulate(program, 17) == [17] * 17


def test_the_other_widths_keep_their_released_signatures():
    flags = [Signature("allreduce", lanes=lanes).pack()[2] for lanes in (32, 16, 8)]
    assert flags == [0, 2, 8]
