import sys

import pytest

from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="module")
def fabric():
    with pytest.MonkeyPatch.context() as patch:
        # In a checkout the library would take the Python on the PATH.
        patch.setenv("WIRESUM_PYTHON", sys.executable)
        with start_fabric(FabricOptions(topology="star:4")) as fabric:
            yield fabric
