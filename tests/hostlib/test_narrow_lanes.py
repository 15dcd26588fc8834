"""Sixteen-bit lanes against what docs/numbers.md promises."""

import ml_dtypes
import numpy as np
import pytest

from support.simulated_ranks import finish, simulate
from support.sums import HALVES, assert_within_bound, random_inputs

TYPES = [np.dtype(np.float32), *HALVES]


def simulated_sum(inputs, op="sum", residuals=None, **options):
    def program(comm):
        residual = residuals and residuals[comm.rank]
        work = comm.iallreduce(inputs[comm.rank].copy(), op, lanes=16, residual=residual)
        return (yield from finish([work]))[0]

    results = simulate(program, len(inputs), **options)
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("size", [2, 3, 8, 33])
def test_the_error_is_within_the_bound(size, dtype, op):
    scales = np.repeat(2.0 ** np.array([0, -9, 6, -3, 1]), 1001)
    inputs = [(values * scales).astype(dtype) for values in random_inputs(size, scales.size)]
    assert_within_bound(simulated_sum(inputs, op, window=4), inputs, op, lanes=16)


@pytest.mark.parametrize("size", [2, 8, 256])
def test_the_largest_values_of_either_sign_do_not_overflow_or_disturb_their_neighbour(size):
    signs = np.random.default_rng(0).choice(np.array([-1, 0, 1], np.float32), 704)
    inputs = [signs * np.finfo(np.float32).max] * size
    result = simulated_sum(inputs, "avg", topology="leafspine:1,4,4", window=4)
    assert np.array_equal(np.sign(result), signs)
    assert_within_bound(result, inputs, "avg", lanes=16)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_an_overflow_shows_and_the_bits_depend_on_neither_frames_nor_route(dtype):
    inputs = random_inputs(3, 20_000, dtype)
    inputs[1][[800, 9000]], inputs[2][[9000, 19_999]] = np.inf, -np.inf
    outcomes = set()
    for options in ({}, {"mtu": 9000}, {"ring": True}, {"slots": 1, "window": 2}):
        residuals = [np.full(20_000, 1e-3, np.float32) for _ in inputs]
        result = simulated_sum(inputs, residuals=residuals, **options)
        outcomes.add(result.tobytes() + np.array(residuals).tobytes())
    assert len(outcomes) == 1
    result, finite = result.astype(float), np.isfinite(result.astype(float))
    assert np.flatnonzero(~finite).tolist() == [800, 9000, 19_999]
    assert np.array_equal(result[~finite], [np.inf, np.nan, -np.inf], equal_nan=True)
    assert np.isfinite(residuals).all()
    values = np.array(inputs).astype(float)[:, finite] + 1e-3
    slack = float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps) * np.abs(values).sum(0) + 0.002
    assert (np.abs(result[finite] - values.sum(0)) <= slack).all()


def test_error_feedback_delivers_what_rounding_alone_loses(three):
    gradient = np.full(5000, 1e-5, np.float32)
    gradient[::100] = 1

    def total(comm, residual):
        sums = [comm.allreduce(gradient.copy(), lanes=16, residual=residual) for _ in range(100)]
        return np.sum(sums, axis=0, dtype=float)

    assert three.each(lambda comm: total(comm, None))[0][1] == 0
    residuals = np.zeros((3, 5000), np.float32)
    fed_back = three.each(lambda comm: total(comm, residuals[comm.rank]))[0]
    assert np.abs(residuals).max() <= 2.0**-13
    assert np.allclose(fed_back + residuals.sum(0), 300 * gradient, rtol=1e-5, atol=0)


def test_the_switches_sum_half_as_many_chunks(three):
    def chunks(lanes):
        def run(comm):
            before = comm.stats()
            part = comm.reduce_scatter(np.ones(704 * 30, np.float32), lanes=lanes)
            assert (part == 3).all()
            names = ("chunks_in_switch", "chunks_on_host")
            return [comm.stats()[name] - before[name] for name in names]

        return three.each(run)[0]

    in_switch, on_host = chunks(16)
    assert (in_switch + on_host, sum(chunks(32))) == (30, 60)
    assert in_switch > on_host
