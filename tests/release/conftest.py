import pytest

from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="session")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:2,2,2")) as fabric:
        yield fabric
