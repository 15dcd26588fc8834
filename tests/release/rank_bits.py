"""One rank of a job of four, which checks the pins of test_bits.py on whatever network it has.

It prints how many chunks switches summed for it.
"""

import itertools
import pickle

import numpy as np

import wiresum
from release import test_bits


class OwnRank:
    """Stands in for `Ranks`, whose other ranks are other processes."""

    def __init__(self, comm):
        self._comm = comm

    def each(self, function):
        comm = self._comm
        own = np.frombuffer(pickle.dumps(function(comm)), np.uint8)
        parts = [np.empty(n, np.uint8) for n in comm.allgather(np.array([own.size])).flat]
        return [pickle.loads(part) for part in comm.allgather(own, parts)]


def check_pins(ranks):
    for name, test in vars(test_bits).items():
        if name.startswith("test_") and test.__code__.co_varnames[0] == "four":
            names, choices = zip(*(mark.args for mark in test.pytestmark), strict=True)
            for values in itertools.product(*choices):
                test(ranks, **dict(zip(names, values, strict=True)))


if __name__ == "__main__":
    with wiresum.init(timeout=60) as comm:
        # A long sum first, so that the paths have found their MTU and the servers have a share.
        assert (comm.allreduce(np.ones(500_000, np.float32)) == comm.size).all()
        before = comm.stats().chunks_in_switch
        check_pins(OwnRank(comm))
        print(comm.stats().chunks_in_switch - before)
