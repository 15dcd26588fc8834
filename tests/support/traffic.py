"""Runs one program on simulated ranks, and says what it cost the links."""

from typing import NamedTuple

from wiresum.testbed import FabricOptions
from wiresum.testbed.routed import Machine, Trunk
from wiresum.testbed.simulator import Faults, RoutedSimulation, Simulation


def cabled(topology, mtu=None, **options):
    return Simulation(FabricOptions(topology=topology, mtu=mtu).resolve(), **options)


def routed(sites):
    machines = [Machine(f"h{number}", site=site) for number, site in enumerate(sites, 1)]
    return RoutedSimulation(machines, trunk=Trunk(10**8, 0.01))


class Run(NamedTuple):
    """The lists are by rank."""

    results: list
    stats: list
    seconds: float

    def most(self, counter):
        return max(each[counter] for each in self.stats)


def run(simulation, hosts, call, loss=0.0, **settings):
    """`call` gets each rank's communicator. `hosts` has a number for each rank."""
    results, stats = {}, {}

    def program(worker):
        results[worker.rank] = call(worker.comm)
        stats[worker.rank] = worker.comm.stats()

    with simulation:
        workers = simulation.start_job("job", [f"h{host}" for host in hosts], program, **settings)
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=loss))
        assert simulation.run()
    ranks = range(len(workers))
    seconds = max(each.finished for each in workers) - max(each.started for each in workers)
    return Run([results[rank] for rank in ranks], [stats[rank] for rank in ranks], seconds)
