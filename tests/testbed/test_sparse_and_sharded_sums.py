"""On real switches, zeros are skipped and sums go to their keepers, with NumPy's bits."""

import io
import sys

import pytest

from support.testbeds import needs_bmv2, needs_mininet
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

RANKS = 4
WORKER = """
import ml_dtypes, numpy as np, wiresum
from wiresum.testbed.simulator.campaign import reference

with wiresum.init() as comm:
    chance = np.random.default_rng(0)
    dense = chance.standard_normal((comm.size, 1000, 200), np.float32)
    sparse = dense * (chance.random((comm.size, 1000, 1)) < 0.01)
    dense, sparse = dense.reshape(comm.size, -1), sparse.reshape(comm.size, -1)

    work = comm.ireduce_scatter(dense[comm.rank])
    assert np.array_equal(comm.allgather(dense[comm.rank, :50_000]), dense[:, :50_000])
    wanted = np.split(reference.expected(dense, "sum", False, 32), comm.size)[comm.rank]
    assert reference.agrees(work.wait(), wanted)
    stats = comm.stats()
    assert stats.chunks_in_switch > 4 * stats.chunks_on_host, stats

    for dtype, lanes in [(np.float32, 32), (np.float32, 8), (ml_dtypes.bfloat16, 32)]:
        for inputs in dense.astype(dtype), sparse.astype(dtype):
            wanted, own = reference.expected(inputs, "avg", False, lanes), inputs[comm.rank]
            part = comm.reduce_scatter(own, op="avg", lanes=lanes)
            assert reference.agrees(part, np.split(wanted, comm.size)[comm.rank])
            assert reference.agrees(comm.allreduce(own.copy(), "avg", lanes=lanes), wanted)
    assert comm.stats().chunks_skipped > 1500, comm.stats()
    print("agreed")
"""


@pytest.mark.parametrize(
    ("fabric", "switch"),
    [
        ("local", "embedded"),
        pytest.param("mininet", "embedded", marks=[needs_mininet, pytest.mark.slow]),
        pytest.param("mininet", "bmv2", marks=[needs_bmv2, pytest.mark.slow]),
    ],
)
def test_every_result_has_the_references_bits(fabric, switch):
    options = FabricOptions(topology="leafspine:1,2,2", fabric=fabric, switch=switch)
    job, output = Job(command=[sys.executable, "-c", WORKER], size=RANKS), io.BytesIO()
    with start_fabric(options) as started:
        assert run_job(started, job, stdout=output, stderr=output).status == 0, output.getvalue()
    assert output.getvalue().count(b"agreed") == RANKS
