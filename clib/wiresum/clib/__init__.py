"""The C library.

The library holds no protocol. It starts `helper`, a Python process that makes its calls for it.
"""

from pathlib import Path

INCLUDE = Path(__file__).parent / "include"
LIB = Path(__file__).parent / "lib"
