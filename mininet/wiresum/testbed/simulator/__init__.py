"""The real engine, pipeline and controller logic in virtual time. See docs/simulator.md."""

from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Faults, Wire, WireCounts
from wiresum.testbed.simulator.workers import Program, Steps, Worker

__all__ = ["Faults", "Program", "Simulation", "Steps", "Switch", "Wire", "WireCounts", "Worker"]
