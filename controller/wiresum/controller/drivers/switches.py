"""Keeps a driver running for each switch of the topology, and a prober for its links."""

import asyncio
import functools
from collections.abc import Callable

import finsy

from wiresum import InputError, p4
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers.connection import SwitchAccess
from wiresum.controller.drivers.driver import Driver
from wiresum.controller.drivers.probing import Prober
from wiresum.controller.topology import Switch, Topology
from wiresum.rpc.limits import PROTOCOL


def check_addresses(topology: Topology) -> None:
    for switch in topology.switches:
        if switch.address is None:
            raise InputError(f"the topology gives switch {switch.name} no P4Runtime address")


class Switches:
    def __init__(
        self,
        plane: ControlPlane,
        access: SwitchAccess,
        on_change: Callable[[], None],
        drivers: dict[str, Driver],
    ) -> None:
        """`on_change` is called when a driver has news, or the plane has other faults.

        It keeps its drivers in `drivers`, by their switches' names.
        """
        self.drivers = drivers
        self._plane = plane
        self._access = access
        self._on_change = on_change
        self._profile = plane.profile
        self._tasks: dict[Driver | Prober, asyncio.Task[None]] = {}
        self._match_topology()

    def start(self, group: asyncio.TaskGroup) -> None:
        """Runs the drivers and the prober in `group`, those that are not running yet."""
        parts: list[Driver | Prober] = [*self.drivers.values(), self._prober]
        for part in parts:
            if part not in self._tasks:
                self._tasks[part] = group.create_task(part.run())

    def follow_topology(self, group: asyncio.TaskGroup) -> None:
        """Call it when the plane has another. A switch that has not moved keeps its session."""
        self._stop(self._prober)
        wanted = self._plane.topology.switch_by_name
        for name, driver in list(self.drivers.items()):
            has_stayed = name in wanted and _device(wanted[name]) == _device(driver.switch)
            if has_stayed and self._plane.profile is self._profile:
                driver.switch = wanted[name]
            else:
                self._stop(self.drivers.pop(name))
        self._match_topology()
        self.start(group)

    def _match_topology(self) -> None:
        self._profile = self._plane.profile
        schema = schema_of(self._profile)
        # Reports list switches in this order, which must be the topology's.
        kept = dict(self.drivers)
        self.drivers.clear()
        for switch in self._plane.topology.switches:
            self.drivers[switch.name] = kept.get(switch.name) or Driver(
                switch, self._plane, schema, self._on_driver_change, self._on_frame, self._access
            )
        self._prober = Prober(self._plane, dict(self.drivers), self._on_change)

    def _stop(self, part: Driver | Prober) -> None:
        part.retire()
        self._tasks.pop(part).cancel()

    def _on_driver_change(self) -> None:
        self._prober.notice_returns()
        self._on_change()

    def _on_frame(self, switch: str, port: int, frame: bytes) -> None:
        self._prober.take_frame(switch, port, frame)


def _device(switch: Switch) -> tuple[str | None, int]:
    return switch.address, switch.device_id


@functools.cache
def schema_of(profile: p4.Profile) -> finsy.P4Schema:
    schema = finsy.P4Schema(profile.p4info_path, profile.json_path)
    # The first protocol's program did not say which it was.
    if (protocol := schema.version or "1") != str(PROTOCOL):
        raise InputError(
            f"the compiled P4 in {profile.p4info_path.parent} speaks protocol {protocol}, but the "
            f"controller speaks protocol {PROTOCOL}: compile this version's source with 'make p4'"
        )
    return schema
