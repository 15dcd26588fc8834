"""One routed network in virtual time, with its servers and the jobs that run on it."""

import random
import struct
from collections.abc import Sequence
from typing import NamedTuple

from wiresum import InputError, p4
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.routed import REVIEW_SECONDS, RoutedPlane
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.testbed.routed.layout import CLOUD_MTU, Machine, Trunk
from wiresum.testbed.simulator._network import Network
from wiresum.testbed.simulator.base import BaseSimulation
from wiresum.testbed.simulator.clock import Clock, nanoseconds
from wiresum.testbed.simulator.routed.control import RoutedController, Streams
from wiresum.testbed.simulator.routed.membership import RoutedRegistry
from wiresum.testbed.simulator.routed.wiring import SERVER_PORT, Wiring
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Wire

LEAST_MTU, MOST_MTU = 1280, 9000
_MOST_QUEUED_FRAMES = 4096
_EDGE_HEADER_BYTES = 42  # The event loop counts its hosts by these, which go unused here.
_OVERSIZE = struct.Struct("=q4HI4x")  # Of native/network.h.


class Oversize(NamedTuple):
    """A datagram of data that was too long for a wire."""

    seconds: float
    tunnel: tuple[int, ...]  # The machine and the port at each end, and the job's epoch.


class RoutedSimulation(BaseSimulation):
    """Machines behind routers, their controller and their jobs. It runs as a `Simulation` does.

    `switches` holds the summing servers that have been started, by their machines' names, and
    `plane` is the controller's `RoutedPlane`.
    """

    plane: RoutedPlane
    _registry: RoutedRegistry
    _controller: RoutedController

    def __init__(
        self,
        machines: Sequence[Machine],
        *,
        trunk: Trunk | None = None,
        mtu: int = CLOUD_MTU,
        ipv6: bool = False,
        delay: float = 2.5e-5,
        seed: int = 0,
        policy: str = DEFAULT_POLICY,
        write_time: float = 0.0,
        news_time: float = 0.0,
        traces: bool = False,
    ) -> None:
        """Builds the network, with no server and no job on it.

        `delay` is that of each machine's link. A batch of writes to a server takes a random time up
        to `write_time`, and routes or a key take up to `news_time` to reach each rank or server.
        """
        trunk = trunk or Trunk()
        chance = random.Random(seed)
        self.plane = RoutedPlane(wall_clock=0, policy=policy, random_bytes=chance.randbytes)
        self._wiring = wiring = Wiring(machines, trunk, delay)
        plans = [
            (*ends, float(span.rate or 0), nanoseconds(span.delay), _MOST_QUEUED_FRAMES)
            for span, ends, _ in wiring.runs
        ]
        headers, max_frame = bytes(_EDGE_HEADER_BYTES * len(machines)), MOST_MTU + p4.ETHERNET_BYTES
        network = Network(wiring.switch_count, headers, plans, max_frame, seed, False, traces)
        network.route(wiring.next_ports)
        clock = Clock(network, traces)
        servers: dict[str, Switch] = {}
        controller = RoutedController(
            self.plane,
            servers,
            clock,
            write_time=lambda: write_time * chance.random(),
            tell=lambda job: self._registry.tell(job),
            streams=Streams(clock, lambda: news_time * chance.random()),
            host_numbers=wiring.numbers,
        )
        registry = RoutedRegistry(self.plane, controller, clock, wiring, ipv6)
        wires = [Wire(network, number, run.span) for number, run in enumerate(wiring.runs)]
        super().__init__(clock, wires, servers, registry)
        for wire in wires:
            is_trunk = wiring.numbers.keys().isdisjoint((wire.span.source, wire.span.target))
            self.set_mtu(wire, trunk.mtu or mtu if is_trunk else mtu)
        self.every(TICK_SECONDS, registry.tick)
        self.every(REVIEW_SECONDS, registry.review)

    def set_mtu(self, wire: Wire, mtu: int) -> None:
        """From now on the wire drops any longer packet, and tells nobody."""
        if not LEAST_MTU <= mtu <= MOST_MTU:
            raise InputError(f"an MTU must be from {LEAST_MTU} to {MOST_MTU}, not {mtu}")
        queue_bytes = max(self._wiring.runs[wire.number].queue_bytes, mtu + p4.ETHERNET_BYTES)
        self._clock.network.set_limits(wire.number, mtu, min(queue_bytes, 1 << 31))

    def start_server(self, machine: str, *, slots: int | None = None) -> None:
        """Starts a summing server. One that is running joins again, as after a lost connection."""
        self._registry.check_host(machine)
        if machine not in self.switches:
            number = self._wiring.numbers[machine]
            self.switches[machine] = Switch(machine, number, self.plane.profile, self._clock)
        elif not self.switches[machine].is_up:
            self.switches[machine].boot()
        self.note(f"a server joins on {machine}")
        self._controller.add_server(self._registry.peer(machine, SERVER_PORT), slots)

    def stop_server(self, machine: str, noticed_after: float | None = 0.0) -> None:
        """Kills a server. The controller hears of it `noticed_after` seconds later, or never."""
        if not (machine in self.switches and self.switches[machine].is_up):
            raise InputError(f"no server is running on {machine!r}")
        self.note(f"the server on {machine} dies")
        server = self.plane.servers[machine]
        self.switches[machine].halt()
        self._controller.lose_server(server)
        if noticed_after is not None:
            self.after(noticed_after, lambda: self._controller.remove_server(server))

    def intrude(self, eagerness: float, seed: int = 0) -> None:
        """Sends a forgery before this share of the datagrams that arrive, and a replay after."""
        if not 0 <= eagerness <= 1:
            raise InputError(f"a probability must be from 0 to 1, not {eagerness}")
        self._clock.network.intrude(eagerness, seed)

    def counts(self) -> dict[str, int]:
        """The datagrams that were sent, too long or refused, and the intruder's, by their kinds.

        `digest` is the same for two runs whose nodes sent the same datagrams at the same times.
        """
        return self._clock.network.routed_counts()

    def oversize(self) -> list[Oversize]:
        """The datagrams of data that an MTU has stopped so far."""
        records = _OVERSIZE.iter_unpack(self._clock.network.oversize())
        return [Oversize(time / 1e9, tuple(tunnel)) for time, *tunnel in records]
