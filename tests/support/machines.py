"""Machines behind a kernel router, on which programs run as an ordinary user."""

import contextlib

import pytest

from support.stock_buffers import build_stock_buffers
from wiresum.testbed.routed import Machine, routed_network, what_is_missing

needs_machines = pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing())

NODES = ["node1", "node2", "node3", "node4"]


@contextlib.contextmanager
def machines(*listed, stock_buffers=True, **options):
    """Takes machines or their names, and the options of `RoutedNetwork`."""
    listed = [Machine(each) if isinstance(each, str) else each for each in listed]
    with routed_network(listed, **options) as network:
        if stock_buffers:
            network.env["LD_PRELOAD"] = build_stock_buffers(network.directory)
        yield network


def printed(results):
    """What each program printed, once all are known to have ended well."""
    assert [each.returncode for each in results] == [0] * len(results), "\n".join(
        each.stdout + each.stderr for each in results
    )
    return [each.stdout for each in results]
