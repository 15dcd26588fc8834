"""Workers that share hosts on a real BMv2, in Mininet's namespaces."""

import io
import sys

import pytest

from support.testbeds import needs_bmv2
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

pytestmark = [needs_bmv2, pytest.mark.slow]

RANKS = 6
TENSOR_BYTES = 800_000
WORKER = f"""
import hashlib, numpy as np, wiresum
with wiresum.init() as comm:
    values = np.random.default_rng(comm.rank).normal(size={TENSOR_BYTES // 4}).astype(np.float32)
    results = [
        comm.allreduce(values.copy()),
        comm.allreduce(values[:4].copy()),
        comm.allreduce(values[:3000].copy(), exact=True),
        comm.broadcast(values[:3000].copy(), root=4),
    ]
    print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


@pytest.fixture(scope="module")
def fabric():
    options = FabricOptions(topology="leafspine:1,2,3", fabric="mininet", switch="bmv2")
    with start_fabric(options) as running:
        yield running


def digests(fabric, hosts):
    output = io.BytesIO()
    job = Job(command=[sys.executable, "-c", WORKER], size=RANKS, hosts=hosts)
    assert run_job(fabric, job, stdout=output, stderr=output).status == 0, output.getvalue()
    return [line.split()[-1] for line in output.getvalue().splitlines()]


@pytest.fixture(scope="module")
def unshared(fabric):
    return digests(fabric, None)[0]


@pytest.mark.parametrize("layout", ["h1 h1 h1 h4 h4 h4", "h4 h1 h4 h2 h4 h1"])
def test_shared_hosts_get_the_same_bits_and_cross_their_links_once(fabric, unshared, layout):
    hosts = layout.split()
    with Client(fabric.controller) as client:
        before = client.links()
        assert digests(fabric, hosts) == [unshared] * RANKS
        after = client.links()
    tensors = {
        (new.source, new.target): (new.bytes - old.bytes) / TENSOR_BYTES
        for old, new in zip(before, after, strict=True)
        if {new.source, new.target} & set(hosts)
    }
    # Without sharing, the link of a host with two ranks would carry over two tensors each way.
    assert len(tensors) == 2 * len(set(hosts))
    assert all(1 < carried < 2 for carried in tensors.values()), tensors
