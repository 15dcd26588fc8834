"""Runs a program of the library's own calls on each rank of a simulated job."""

from wiresum import sansio
from wiresum.testbed import FabricOptions
from wiresum.testbed.simulator import Faults, Simulation


def finish(works):
    """Waits for all the works at once, as a thread for each would, and returns their results."""
    yield [operation for work in works for operation in sansio.operations(work)]
    return [work.wait() for work in works]


def lose(chance):
    """A `disturb` under which every wire loses frames."""

    def disturb(simulation, workers):
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=chance))

    return disturb


def simulate(program, size, *, topology=None, mtu=None, ring=False, disturb=None, **options):
    """Runs `program(comm)` on each rank, and returns what each returned. `planners` offer plans."""
    layout = FabricOptions(topology=topology or f"star:{max(size, 2)}", mtu=mtu).resolve()
    results, window = {}, options.pop("window", None)
    hosts = tuple(layout.hosts[rank % len(layout.hosts)].name for rank in range(size))
    planners, timeout = options.pop("planners", ()), options.pop("timeout", 60)

    def run(worker):
        comm = worker.comm
        comm.engine, comm.now = worker.engine, lambda: worker.now - worker.started
        sansio.set_algorithm(comm, "ring" if ring else "switch")
        if worker.rank not in planners:
            comm._poster.offers = None
        results[worker.rank] = yield from program(comm)

    with Simulation(layout, **options) as simulation:
        workers = simulation.start_job(
            "test", hosts, run, window=window, timeout=timeout, algorithm="plan"
        )
        if disturb:
            disturb(simulation, workers)
        assert simulation.run(until=3600)
    return [results.get(rank) for rank in range(size)]
