import os
import signal

import pytest

# A shell starts background commands with SIGINT ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# OpenBLAS's idle threads spin when NumPy is imported, in each of the hundreds of children.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_itemcollected(item):
    """Under `--dist loadgroup`, tests that share a module's fixture go to one worker."""
    scopes = {found[-1].scope for found in item._fixtureinfo.name2fixturedefs.values()}
    if "module" in scopes and item.config.pluginmanager.hasplugin("xdist"):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
