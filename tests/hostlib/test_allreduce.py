import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.ranks import Ranks
from support.sums import (
    BLOCK,
    FLOATS,
    HALVES,
    INTEGERS,
    UFUNCS,
    assert_within_bound,
    fold,
    random_inputs,
)

LANE_FLOATS = [*HALVES, np.dtype(np.float32)]


@pytest.mark.parametrize("length", [0, 1, 67, 3001])
@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_exact_results_are_numpys_in_rank_order(three, dtype, op, length):
    inputs = random_inputs(3, length, dtype)
    result = three.allreduce(inputs, op, exact=dtype in LANE_FLOATS and op in ("sum", "avg"))
    assert result.dtype == dtype
    assert np.array_equal(result, fold(inputs, op))


@pytest.mark.parametrize("op", ["sum", "min", "max", "prod"])
def test_booleans(three, op):
    inputs = random_inputs(3, 5000, bool)
    assert np.array_equal(three.allreduce(inputs, op), fold(inputs, op))


def test_complex_numbers_add_by_parts(three):
    inputs = [values.view(np.complex128) for values in random_inputs(3, 2000, np.float64)]
    assert np.array_equal(three.allreduce(inputs), fold(inputs, "sum"))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    dtype=st.sampled_from(LANE_FLOATS),
    op=st.sampled_from(["sum", "avg"]),
    length=st.integers(129, 12000),
    scale=st.floats(0, 1),
    seed=st.integers(0, 1000),
)
def test_float_sums_keep_the_bound_at_every_scale(three, dtype, op, length, scale, seed):
    limits = ml_dtypes.finfo(dtype)
    exponent = limits.minexp - 8 + scale * (limits.maxexp - limits.minexp + 3)
    inputs = [
        (values * 2.0**exponent).astype(dtype)
        for values in random_inputs(3, length, np.float64, seed)
    ]
    assert_within_bound(three.allreduce(inputs, op), inputs, op)


@pytest.mark.parametrize("dtype", [*LANE_FLOATS, np.dtype(np.int32)], ids=str)
def test_lane_types_can_be_summed_in_switches(fabric, dtype):
    with Ranks(fabric, 3, algorithm="switch") as ranks:
        ranks.allreduce(random_inputs(3, 10 * BLOCK, dtype))
        stats = ranks.comms[0].stats()
    assert (stats.chunks_in_switch, stats.chunks_on_host) == (10, 0)


def test_each_block_has_its_own_scale(three):
    inputs = [np.repeat(np.float32([4e-7, 1e30, 1e-40] * 9), BLOCK) for _ in range(3)]
    assert np.array_equal(three.allreduce(inputs), inputs[0] * np.float32(3))


def test_a_tiny_tensor_keeps_a_small_element_beside_a_huge_one(three):
    inputs = [np.float32([1e30, 1e-30] * 32) for _ in range(3)]
    assert np.array_equal(three.allreduce(inputs), fold(inputs, "sum"))


@pytest.mark.parametrize("length", [200, 20 * BLOCK])
@pytest.mark.parametrize("dtype", LANE_FLOATS, ids=str)
def test_non_finite_values_touch_only_their_own_elements(three, dtype, length):
    inputs = random_inputs(3, length, dtype)
    inputs[0][[5, -1]] = np.inf
    inputs[1][[6, -1]] = -np.inf
    inputs[2][7] = np.nan
    result = three.allreduce(inputs).astype(np.float32)
    expected = fold(inputs, "sum").astype(np.float32)
    assert np.flatnonzero(~np.isfinite(result)).tolist() == [5, 6, 7, length - 1]
    assert np.array_equal(result[:BLOCK], expected[:BLOCK], equal_nan=True)
    assert np.array_equal(result[-BLOCK:], expected[-BLOCK:], equal_nan=True)


@pytest.mark.parametrize("dtype", LANE_FLOATS, ids=str)
def test_a_sum_overflows_to_infinity_and_an_average_does_not(three, dtype):
    inputs = [np.full(1000, ml_dtypes.finfo(dtype).max, dtype)] * 3
    assert np.isposinf(three.allreduce(inputs).astype(np.float32)).all()
    assert np.array_equal(three.allreduce(inputs, "avg"), inputs[0])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_sixteen_bit_float_converts_as_numpy_does(three, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    inputs = [every, np.random.default_rng(0).permutation(every), np.ones_like(every)]
    result = three.allreduce(inputs, "prod").astype(np.float32)
    assert np.array_equal(result, fold(inputs, "prod").astype(np.float32), equal_nan=True)


@pytest.mark.parametrize("op", ["min", "max"])
def test_nan_wins_a_comparison(three, op):
    inputs = [np.where(np.arange(4) == rank, np.nan, 1.0) for rank in range(3)]
    assert np.isnan(three.allreduce(inputs, op)).tolist() == [True, True, True, False]


def test_one_rank_gets_its_own_values(fabric):
    (values,) = inputs = [np.float32([1e30, 1e-30] * 500_000)]
    with Ranks(fabric, 1) as alone:
        assert np.array_equal(alone.allreduce(inputs), values)


def test_non_blocking_calls_overlap_and_may_be_awaited_in_any_order(three):
    def program(comm):
        tensors = [np.full(7**power, comm.rank + power, np.float32) for power in range(6)]
        works = [comm.iallreduce(tensor) for tensor in tensors]
        return [set(work.wait().tolist()) for work in reversed(works)]

    assert three.each(program) == [[{3 + 3 * power} for power in reversed(range(6))]] * 3


@pytest.mark.parametrize("step", [1, 2])
def test_two_calls_on_one_tensor_apply_in_turn(three, step):
    def program(comm):
        tensor = np.ones(40_000, np.float32)[::step]
        comm.iallreduce(tensor)
        comm.iallreduce(tensor)
        comm.barrier()
        return set(tensor.tolist())

    assert three.each(program) == [{9.0}] * 3


@pytest.mark.slow
def test_25_million_values_keep_the_bound_and_are_sent_once(fabric):
    inputs = random_inputs(4, 25_000_000)
    with Ranks(fabric, 4) as ranks:
        assert_within_bound(ranks.allreduce(inputs), inputs)
        assert max(comm.stats().bytes_sent for comm in ranks.comms) <= 1.1 * inputs[0].nbytes
