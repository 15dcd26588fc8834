"""Real switches add narrow lanes to the bits that NumPy works out."""

import io
import sys

import pytest

from support.testbeds import needs_bmv2, needs_mininet
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

RANKS = 4
WORKER = """
import numpy as np, wiresum
from wiresum.testbed.simulator.campaign import reference

with wiresum.init(algorithm="switch") as comm:
    for lanes in (16, 8):
        inputs = np.random.default_rng(lanes).standard_normal((comm.size, 100_000), np.float32)
        inputs[1, 5000], inputs[:, 20_000:30_000], inputs[2, 50_000:] = np.inf, 0, 0
        residuals, own = np.zeros_like(inputs), np.zeros_like(inputs[0])
        for op in ("sum", "avg"):
            result = comm.allreduce(inputs[comm.rank].copy(), op, lanes=lanes, residual=own)
            wanted = reference.expected(inputs + residuals, op, False, lanes)
            assert reference.agrees(result, wanted)
            residuals = reference.residuals(inputs + residuals, lanes)
            assert np.array_equal(own, residuals[comm.rank])
    stats = comm.stats()
    assert stats.chunks_in_switch > 4 * stats.chunks_on_host, stats
    print("agreed")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [pytest.param("embedded", marks=needs_mininet), pytest.param("bmv2", marks=needs_bmv2)],
)
def test_sums_and_residuals_have_the_references_bits(switch):
    options = FabricOptions(topology="leafspine:1,2,2", fabric="mininet", switch=switch)
    job, output = Job(command=[sys.executable, "-c", WORKER], size=RANKS), io.BytesIO()
    with start_fabric(options) as fabric:
        assert run_job(fabric, job, stdout=output, stderr=output).status == 0, output.getvalue()
    assert output.getvalue().count(b"agreed") == RANKS
