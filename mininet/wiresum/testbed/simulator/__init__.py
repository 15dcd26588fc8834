"""A whole fabric in virtual time: the real library, engine, P4 pipeline and controller logic.

A `Simulation` is built from a topology. Each `Switch` runs the compiled P4, and each `Wire` is one
direction of a cable, with a rate, a delay, a queue and any `Faults` that you give it.
`Simulation.start_job` adds a `Worker` for each rank, which runs your program on a real
`wiresum.Communicator`:

    def train(worker):
        worker.sleep(0.01)  # Compute for 10 ms.
        worker.comm.allreduce(np.ones(100_000, np.float32))

    with Simulation(load_topology("star:2")) as simulation:
        workers = simulation.start_job("train", ["h1", "h2"], train)
        simulation.run()

A `RoutedSimulation` is the same for ordinary machines behind routers, with or without servers.

Only wires, sockets, gRPC and the clock are modelled. Time jumps from one event to the next, so a
timeout of minutes costs nothing, and the same seed gives the same run, packet for packet.

Two packages build on it: `campaign` hunts for protocol bugs under seeded faults, and `workload`
compares scheduling policies. docs/simulator.md is the manual.
"""

from wiresum.testbed.simulator.routed.simulation import RoutedSimulation
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Faults, Wire, WireCounts
from wiresum.testbed.simulator.workers import Program, Steps, Worker

__all__ = [
    "Faults",
    "Program",
    "RoutedSimulation",
    "Simulation",
    "Steps",
    "Switch",
    "Wire",
    "WireCounts",
    "Worker",
]
