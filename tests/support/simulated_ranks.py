"""The library's own calls on the simulator's engines."""

from wiresum._collectives import Collectives
from wiresum._posting import Poster
from wiresum._work import Work
from wiresum.testbed import FabricOptions
from wiresum.testbed.simulator import Simulation


class SimulatedRank(Collectives):
    """Has the non-blocking calls. A program waits by `results = yield from finish(works)`."""

    def __init__(self, worker, ring):
        self.rank = self._rank = worker.rank
        self.size = self._size = worker.size
        self._poster = Poster(worker.engine, worker.rank, worker.size, lambda _: ring)

    def _start(self, call, kind=Work):
        return kind(call.value, self._poster.post(call), lambda: None)

    def _wait(self, work):
        raise NotImplementedError("virtual time passes only while a program yields")


def finish(works):
    yield [operation for work in works for operation in work._posting.operations]
    return [work.wait() for work in works]


def simulate(program, size, *, topology=None, mtu=None, ring=False, disturb=None, **options):
    """Runs `program(comm)` on each rank, and returns what each returned."""
    layout = FabricOptions(topology=topology or f"star:{max(size, 2)}", mtu=mtu).resolve()
    results, window = {}, options.pop("window", None)

    def run(worker):
        results[worker.rank] = yield from program(SimulatedRank(worker, ring))

    with Simulation(layout, **options) as simulation:
        hosts = [layout.hosts[rank % len(layout.hosts)].name for rank in range(size)]
        workers = simulation.start_job("test", hosts, run, window=window)
        if disturb:
            disturb(simulation, workers)
        assert simulation.run(until=3600)
    return [results.get(rank) for rank in range(size)]
