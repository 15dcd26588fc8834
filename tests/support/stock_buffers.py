"""Holds processes to the socket buffers of an ordinary user on a stock kernel."""

import subprocess
from pathlib import Path


def build_stock_buffers(folder):
    """Returns the library to name in LD_PRELOAD."""
    library = Path(folder) / "stock_buffers.so"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)
