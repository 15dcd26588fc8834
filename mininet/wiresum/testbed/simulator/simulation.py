"""One fabric in virtual time, with the jobs that run on it."""

import random

from wiresum import InputError, p4
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.topology import Topology
from wiresum.softswitch.config import HOST_QUEUE, SWITCH_QUEUE
from wiresum.testbed.simulator._network import Network
from wiresum.testbed.simulator.base import BaseSimulation
from wiresum.testbed.simulator.clock import Clock, nanoseconds
from wiresum.testbed.simulator.control import CabledController
from wiresum.testbed.simulator.membership import CabledRegistry
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Wire, wire_up

DEFAULT_RATE, DEFAULT_DELAY = 10**9, 5e-6


class Simulation(BaseSimulation):
    """A fabric, its controller and its jobs. The same calls and seed give the same run.

    Times are virtual seconds, and rates are bits a second. `wires` lists both directions of every
    cable, `switches` maps names to switches, and `plane` is the controller's `ControlPlane`.
    """

    plane: ControlPlane

    def __init__(
        self,
        topology: Topology,
        *,
        seed: int = 0,
        memory: int | None = None,
        slots: int | None = None,
        policy: str = DEFAULT_POLICY,
        rate: float = DEFAULT_RATE,
        delay: float = DEFAULT_DELAY,
        queue: int = SWITCH_QUEUE,
        host_queue: int = HOST_QUEUE,
        write_time: float = 0.0,
        timers: bool = True,
        ticks: bool = True,
        traces: bool = False,
    ) -> None:
        """Builds the fabric of `topology`, with no job on it.

        `memory` in bytes, or `slots`, limits each switch, and `policy` divides that among jobs.
        `rate` and `delay` are for links to which the topology gives none. Queues count frames:
        `queue` at a switch's port, and `host_queue` at a host's. A batch of table writes takes a
        random time up to `write_time`. Without `timers` the engines' clocks stand still and the
        controller does not tick. Without `ticks`, the caller ticks it. `traces` records every frame
        for `take_trace`.
        """
        if not (rate >= 1 and min(queue, host_queue) >= 1):
            raise InputError("a simulated link needs a rate and a queue of at least one frame")
        self.plane = ControlPlane(topology, wall_clock=0, memory=memory, slots=slots, policy=policy)
        wiring = wire_up(topology)
        count = len(topology.switches)
        queues = [queue if source < count else host_queue for source, *_ in wiring.ends]
        plans = [
            (*ends, span.rate or rate, nanoseconds(span.delay or delay), frames)
            for span, ends, frames in zip(wiring.spans, wiring.ends, queues, strict=True)
        ]
        max_frame = topology.mtu + p4.ETHERNET_BYTES
        network = Network(count, wiring.host_headers, plans, max_frame, seed, not timers, traces)
        clock = Clock(network, traces)
        wires = [Wire(network, *numbered) for numbered in enumerate(wiring.spans)]
        switches = {
            switch.name: Switch(switch.name, number, self.plane.profile, clock)
            for number, switch in enumerate(topology.switches)
        }
        chance = random.Random(seed).random
        controller = CabledController(
            self.plane,
            switches,
            clock,
            write_time=lambda: write_time * chance(),
            tell=lambda job: self._registry.tell(job),
        )
        registry = CabledRegistry(self.plane, controller, clock, wiring.host_numbers)
        super().__init__(clock, wires, switches, registry)
        for name in self.switches:
            self._controller.connect(name)
        if timers and ticks:
            self.every(TICK_SECONDS, self._registry.tick)

    def restart_switch(self, name: str, down_for: float) -> None:
        """Takes a switch down for `down_for` seconds. It boots empty, and is programmed again."""
        if (switch := self.switches.get(name)) is None:
            raise InputError(f"the fabric has no switch {name!r}")
        if not switch.is_up:
            return

        def boot() -> None:
            switch.boot()
            self.note(f"{name} boots")
            self._controller.connect(name)

        self.note(f"{name} goes down")
        switch.halt()
        self._controller.disconnect(name)
        self.after(down_for, boot)
