"""Takes the frames that cross some ports of a running testbed's switch."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from wiresum import Error, InputError
from wiresum.common.wording import some_of
from wiresum.controller.topology import Topology
from wiresum.softswitch.tap import Frame, Tap
from wiresum.testbed.network import cable_ends
from wiresum.testbed.network.mininet import interface_name
from wiresum.testbed.packets.interfaces import Interfaces
from wiresum.testbed.run_directory import RunDirectory
from wiresum.testbed.switches.embedded import tap_socket
from wiresum.testbed.testbed import Testbed

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Place:
    """Some ports of one switch. `neighbours` names what is cabled to each."""

    switch: str
    neighbours: Mapping[int, str]

    def direction(self, frame: Frame) -> str:
        ends = [self.neighbours[frame.port], self.switch]
        return ">".join(ends[::-1] if frame.is_leaving else ends)


def find_place(topology: Topology, name: str) -> Place:
    """For a host's name, a switch's name, or SWITCH:PORT with a number or a neighbour's name."""
    if host := topology.host_by_name.get(name):
        return Place(host.switch, {host.port: host.name})
    switch, has_port, port = name.partition(":")
    if switch not in topology.switch_by_name:
        raise InputError(
            f"{name!r} is no host, switch or SWITCH:PORT: the hosts are "
            f"{some_of(topology.host_by_name)}, and the switches "
            f"{some_of(topology.switch_by_name)}"
        )
    neighbours = {end.port: end.neighbour for end in cable_ends(topology) if end.switch == switch}
    if not has_port:
        return Place(switch, neighbours)
    chosen = {number: far for number, far in neighbours.items() if port in (str(number), far)}
    if len(chosen) != 1:
        ports = some_of(f"{number} to {far}" for number, far in sorted(neighbours.items()))
        problem = f"several ports to {port}" if chosen else f"no port {port!r}"
        raise InputError(f"switch {switch} has {problem}: it has {ports}")
    return Place(switch, chosen)


class Capture:
    """Listens from when it is made. `kept` and `missed` count the frames of `batches` so far."""

    def __init__(self, testbed: Testbed, place: Place) -> None:
        self.kept = self.missed = 0
        self._testbed = testbed
        self._source = _open_source(testbed, place)

    def batches(self, count: int | None, is_over: Callable[[], bool]) -> Iterator[list[Frame]]:
        """Gives frames in order of time: `count` of them, or all that cross until `is_over`."""
        is_last = False
        while not is_last:
            time.sleep(_POLL_SECONDS)
            is_last = is_over()
            if not self._testbed.is_running():
                raise Error("the testbed has stopped")
            frames, missed = self._source.take()
            if count is not None and self.kept + len(frames) >= count:
                # What was missed came after the last frame that is wanted.
                frames, missed, is_last = frames[: count - self.kept], 0, True
            self.kept += len(frames)
            self.missed += missed
            yield frames

    def close(self) -> None:
        self._source.close()


def _open_source(testbed: Testbed, place: Place) -> Tap | Interfaces:
    """Under Mininet too the embedded switch needs its tap: it sends past the kernel's own."""
    switch = testbed.topology.switch_by_name[place.switch]
    if testbed.switch == "embedded":
        port = next(iter(place.neighbours)) if len(place.neighbours) == 1 else None
        return Tap(switch.name, tap_socket(testbed.directory, switch), port)
    record = RunDirectory(testbed.directory).read_record()
    if not (record and record.switch_namespace):
        raise Error("the testbed has stopped")
    names = {port: interface_name(switch.device_id, port) for port in place.neighbours}
    return Interfaces(record.switch_namespace, names)
