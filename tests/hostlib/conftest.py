import pytest

from support.ranks import Ranks
from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="package")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:2,2,4")) as fabric:
        yield fabric


@pytest.fixture(scope="module")
def three(fabric):
    """A small window, so that short tensors span several."""
    with Ranks(fabric, 3, window=8) as ranks:
        yield ranks
