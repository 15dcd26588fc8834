"""The released bits on machines behind a router, at each MTU, with and without a server."""

import os
import sys
from pathlib import Path

import pytest

from support.machines import NODES, machines, needs_machines, printed
from wiresum.testbed.routed import Machine
from wiresum.testbed.routed.servers import serving

pytestmark = [needs_machines, pytest.mark.slow]


@pytest.mark.parametrize("spares", [[], ["spare"]], ids=["direct", "served"])
@pytest.mark.parametrize("mtu", [1280, 1460, 1500, 9000])
def test_the_bits_are_the_released_ones_and_nothing_is_fragmented(mtu, spares):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    listed = [*NODES, *(Machine(name, rate=450 * 10**6) for name in spares)]
    with machines(*listed, mtu=mtu) as network, serving(network, spares) as servers:
        env = {"PYTHONPATH": path, "WIRESUM_CONTROLLER": servers.controller}
        outputs = printed(network.run_ranks(NODES, ["python", "-m", "release.rank_bits"], env))
        assert network.fragments() == 0
    assert [int(output) > 0 for output in outputs] == [bool(spares)] * 4
