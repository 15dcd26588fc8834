"""A real job whose ranks are threads of the test, each with its own socket and engine."""

import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import wiresum


class Ranks:
    def __init__(self, fabric, size, timeout=60, hosts=None, name=None, **options):
        self.name = name or f"test-{uuid.uuid4().hex[:8]}"
        self.size = size
        self._pool = ThreadPoolExecutor(size)
        options |= {"controller": fabric.controller, "job": self.name, "timeout": timeout}

        def join(rank):
            return wiresum.init(rank=rank, size=size, host=hosts and hosts[rank], **options)

        joins = [self._pool.submit(join, rank) for rank in range(size)]
        for done in as_completed(joins):
            done.result()  # The earliest error is the cause. The rest only miss that rank.
        self.comms = [done.result() for done in joins]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.each(lambda comm: comm.close())
        self._pool.shutdown()

    def each(self, function):
        """Calls `function` on every rank at once, and returns what each returned."""
        return list(self._pool.map(function, self.comms))

    def errors(self, function):
        """As `each`, but returns what each rank raised, or None."""
        calls = [self._pool.submit(function, comm) for comm in self.comms]
        return [call.exception() for call in calls]

    def allreduce(self, inputs, *arguments, **options):
        """The result, after checking that every rank has the same bits."""
        results = self.each(
            lambda comm: comm.allreduce(inputs[comm.rank].copy(), *arguments, **options)
        )
        assert len({result.tobytes() for result in results}) == 1
        return results[0]

    def total(self, statistic):
        return sum(comm.stats()[statistic] for comm in self.comms)
