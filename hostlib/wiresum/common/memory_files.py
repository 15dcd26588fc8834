"""Files that live only in memory.

The Pythons of conda and uv are built for a C library too old to have these, and so lack
`os.memfd_create` and its constants even where the system has them.
"""

import ctypes
import fcntl
import os

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 4


def create(name: str) -> int:
    """The descriptor of a new, empty file. Its `name` shows only in /proc."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def fix_size(descriptor: int, size: int) -> None:
    """Gives the file a size that no process can change, so that a mapping of it stays valid."""
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
