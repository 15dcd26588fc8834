"""Runs a program of the library's own calls on each rank of a simulated job."""

from functools import cache, partial

from wiresum.controller.planning.advice import advise
from wiresum.controller.planning.questions import Question
from wiresum.rpc import controller_pb2 as pb
from wiresum.testbed import FabricOptions
from wiresum.testbed.simulator import Faults, Simulation
from wiresum.testbed.simulator.library import SimulatedRank
from wiresum.testbed.simulator.library import finish as finish


@cache
def _advice(layout, hosts, collective, root):
    return advise(Question(layout, 1408, hosts, None, collective, root, 1 << 16))


def _find_plan(layout, hosts, rank, need):
    ((common, hops),) = _advice(layout, hosts, need.collective, need.root)
    assert not common.problem
    return "plan", pb.Plan.FromString(common.SerializeToString() + hops[rank])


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
        find = partial(_find_plan, layout, hosts, worker.rank) if worker.rank in planners else None
        results[worker.rank] = yield from program(SimulatedRank(worker, ring, find))

    with Simulation(layout, **options) as simulation:
        workers = simulation.start_job("test", hosts, run, window=window, timeout=timeout)
        if disturb:
            disturb(simulation, workers)
        assert simulation.run(until=3600)
    return [results.get(rank) for rank in range(size)]
