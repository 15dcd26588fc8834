"""A network namespace for one test. It has no name, and goes when its last user does."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

_CLONE_NEWNET = 0x40000000

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")


def in_new_network(function):
    """Call `function` on a thread whose sockets and children are in a new namespace."""

    def enter_and_call():
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            pytest.skip(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(enter_and_call).result()
