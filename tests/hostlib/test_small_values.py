"""Small values beside large ones: they keep their digits, or their loss is counted."""

import ml_dtypes
import numpy as np
import pytest

import wiresum
from support.ranks import Ranks
from support.sums import assert_within_bound, fold, random_inputs


def metrics(count, dtype=np.float32):
    values = np.full(count, 0.37, dtype)
    values[0] = 1e4 if dtype == np.float16 else 2e9
    return values


@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("lanes", [32, 16])
@pytest.mark.parametrize("length", [260, 1376])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_tensor_that_fits_a_packet_is_summed_as_doubles(three, dtype, length, lanes, op):
    count = length // np.dtype(dtype).itemsize
    inputs = [metrics(count, dtype) * values for values in random_inputs(3, count, dtype)]
    true = fold([values.astype(np.float64) for values in inputs], op)
    result = three.allreduce(inputs, op, lanes=lanes)
    assert result.tobytes() == true.astype(np.float32).astype(dtype).tobytes()
    assert_within_bound(result, inputs, op)


def test_cancelling_values_leave_the_small_one(three):
    inputs = [np.full(100, value, np.float32) for value in (3e7, 0.5, -3e7)]
    assert (three.allreduce(inputs) == 0.5).all()


@pytest.mark.parametrize(
    ("count", "options", "zeroed"),
    [
        (344, {}, 0),
        (1000, {}, 351),
        (1000, {"lanes": 16}, 703),
        (1000, {"exact": True}, 0),
    ],
)
def test_values_that_round_to_zero_are_counted(three, count, options, zeroed):
    values = metrics(count)
    values[-5:] = 0
    before = three.total("values_zeroed")
    result = three.allreduce([values] * 3, **options)
    assert np.count_nonzero(values) - np.count_nonzero(result) == zeroed
    assert three.total("values_zeroed") - before == 3 * zeroed


@pytest.mark.parametrize(("variable", "options"), [("1", {}), ("0", {"exact": True})])
def test_exact_is_a_setting_of_the_job(fabric, monkeypatch, variable, options):
    def second_elements(comm):
        with comm.subgroup([0, 1]) as heir, comm.subgroup([0, 1], exact=False) as rounding:
            results = [
                comm.allreduce(metrics(1000)),
                comm.reduce_scatter([metrics(1000)] * 2),
                heir.allreduce(metrics(1000)),
                comm.allreduce(metrics(1000), exact=False),
                comm.allreduce(metrics(1000), lanes=16),
                rounding.allreduce(metrics(1000)),
            ]
        return [result[1] for result in results]

    monkeypatch.setenv("WIRESUM_EXACT", variable)
    with Ranks(fabric, 2, **options) as ranks:
        assert ranks.each(second_elements) == [[np.float32(0.74)] * 3 + [0] * 3] * 2


def test_a_setting_that_is_neither_on_nor_off_is_refused(monkeypatch):
    place = {"rank": 0, "size": 1, "controller": "unix:unused"}
    with pytest.raises(wiresum.InputError, match="exact must be True or False, not 'no'"):
        wiresum.init(**place, exact="no")
    monkeypatch.setenv("WIRESUM_EXACT", "maybe")
    with pytest.raises(wiresum.InputError, match="WIRESUM_EXACT must be 1 or 0, not 'maybe'"):
        wiresum.init(**place)
