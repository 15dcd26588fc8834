"""Opens a socket or a device in another network namespace, where it then stays."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

_CLONE_NEWNET = 0x40000000
_Opened = TypeVar("_Opened")


def open_inside(pid: int, opener: Callable[[], _Opened]) -> _Opened:
    """Calls `opener` on a thread of its own, in the network namespace of this process."""

    def enter_and_open() -> _Opened:
        with Path(f"/proc/{pid}/ns/net").open("rb") as network:
            if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot enter the namespace")
        return opener()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_open).result()
