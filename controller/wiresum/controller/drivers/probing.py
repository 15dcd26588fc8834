"""Finds the links between switches that carry nothing, or lead to the wrong place."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping

from wiresum import ControllerError, p4
from wiresum.controller.core import inspection
from wiresum.controller.core.link_health import ROUND_SECONDS, Direction
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers.driver import Driver
from wiresum.controller.topology import Link
from wiresum.controller.topology.network import End, ends_of, name_link

_BUSY_SECONDS = 1.0
_IDLE_SECONDS = 3.0
_MOST_PROBES_A_SECOND = 200
_PROBES_IN_DOUBT = 4
# A switch that is back within this time is not worth moving trees for.
_ABSENCE_SECONDS = 3.0
# To the address that no bridge forwards, from a locally administered one.
_HEADER = bytes.fromhex("0180c200000e 025753000002") + p4.PROBE_ETHER_TYPE.to_bytes(2)
_FRAME_BYTES = 60

_log = logging.getLogger(__name__)


class Prober:
    """Sends a probe each way across every link, and tells the plane which links are faulty."""

    def __init__(
        self, plane: ControlPlane, drivers: Mapping[str, Driver], on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when the plane has been given other faults."""
        self._plane = plane
        self._drivers = drivers
        self._on_change = on_change
        # Each direction's frame is a secret, so that a host cannot fake a probe.
        self._directions = {
            _HEADER + secrets.token_bytes(_FRAME_BYTES - len(_HEADER)): Direction(
                link, near, far, plane.faults.get(link, "")
            )
            for link in plane.topology.links
            for near, far in (ends_of(link), ends_of(link)[::-1])
        }
        self._arrivals: dict[Direction, End] = {}
        self._absent: set[str] = set()
        self._is_retired = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number, (frame, direction) in enumerate(self._directions.items()):
                tasks.create_task(self._watch(direction, frame, number / _MOST_PROBES_A_SECOND))

    def retire(self) -> None:
        """Says that the plane has other links now. Cancelling `run` takes effect later."""
        self._is_retired = True

    def take_frame(self, switch: str, port: int, frame: bytes) -> None:
        if direction := self._directions.get(frame[:_FRAME_BYTES]):
            self._arrivals[direction] = switch, port

    def notice_returns(self) -> None:
        """Trusts a switch again as soon as it is ready."""
        if returned := {switch for switch in self._absent if self._drivers[switch].ready}:
            self._absent -= returned
            self._report()

    async def _watch(self, direction: Direction, frame: bytes, pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            before = direction.problem
            try:
                await self._round(direction, frame)
            except ControllerError:
                direction.unknown()
                self._check_absence(direction)
            if direction.problem != before:
                self._report()
            pause = 0 if direction.in_doubt else self._interval()

    def _interval(self) -> float:
        wanted = _BUSY_SECONDS if self._plane.jobs else _IDLE_SECONDS
        return max(wanted, len(self._directions) / _MOST_PROBES_A_SECOND) - ROUND_SECONDS

    async def _round(self, direction: Direction, frame: bytes) -> None:
        (near, near_port), (far, far_port) = direction.near, direction.far
        sender, receiver = self._drivers[near].connection, self._drivers[far].connection
        for _ in range(_PROBES_IN_DOUBT if direction.in_doubt else 1):
            await sender.send_frame(near_port, frame)
        await asyncio.sleep(ROUND_SECONDS)
        if direction not in self._arrivals:
            # Their answers queue behind the probe, so a starved switch only delays the round.
            await inspection.read_pool(sender)
            await inspection.read_pool(receiver)
            counts = await receiver.read_counter("port_received", [far_port])
            if direction not in self._arrivals:
                direction.missed(counts[far_port][0])
                return
        direction.heard(self._arrivals.pop(direction))

    def _check_absence(self, direction: Direction) -> None:
        """A lost switch may still forward, so it is given up only if no host depends on it."""
        near, far = direction.near[0], direction.far[0]
        lost = self._drivers[near].ready and self._drivers[far].seconds_away > _ABSENCE_SECONDS
        if lost and far not in self._absent and not self._plane.network.hosts_on[far]:
            self._absent.add(far)
            self._report()

    def _report(self) -> None:
        faults: dict[Link, str] = {}
        for direction in self._directions.values():
            if direction.problem:
                faults.setdefault(direction.link, direction.problem)
            elif (far := direction.far[0]) in self._absent:
                faults.setdefault(direction.link, f"unusable: switch {far} does not answer")
        if self._is_retired or faults == self._plane.faults:
            return
        for link in faults.keys() - self._plane.faults.keys():
            _log.warning("link %s is %s", name_link(link), faults[link])
        for link in self._plane.faults.keys() - faults.keys():
            _log.warning("link %s works again", name_link(link))
        self._plane.set_faults(faults)
        self._on_change()
