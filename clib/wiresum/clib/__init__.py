"""The C library.

The library holds no protocol. It starts `helper`, a Python process that makes its calls for it.
`preload` builds on it, for MPI programs.
"""

from pathlib import Path

INCLUDE = Path(__file__).parent / "include"
LIB = Path(__file__).parent / "lib"
