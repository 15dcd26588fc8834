"""The event loop. Times are nanoseconds, and nodes are numbered switches first, then hosts."""

from typing import final

from wiresum.sansio import Engine as Engine  # Compiled again, with a driver in virtual time.
from wiresum.softswitch._switch import Core

# The source and its port, the target and its port, the rate, the delay and the queue's length.
_WirePlan = tuple[int, int, int, int, float, int, int]

@final
class Network:
    def __new__(
        cls,
        switches: int,
        host_headers: bytes,
        wires: list[_WirePlan],
        max_frame: int,
        seed: int,
        stops_clocks: bool,
        traces: bool,
        /,
    ) -> Network: ...
    @property
    def now(self) -> int: ...
    @property
    def misdelivered(self) -> int: ...
    def set_core(self, switch: int, core: Core | None, /) -> None: ...
    def set_faults(self, wire: int, faults: tuple[float, ...], /) -> None: ...
    def set_sharing_loss(self, probability: float, /) -> None: ...
    def counts(self, wire: int, /) -> tuple[int, ...]: ...
    def open(self, host: int, udp_port: int, /) -> int:
        """A socket for the Engine that is made next."""

    def pause(self, socket: int, until: int, /) -> None: ...
    def run(self, until: int, /) -> list[tuple[int, bool]]:
        """Stops early when engines complete work. Gives their sockets, and which have closed."""

    def take_trace(self) -> bytes: ...
    def route(self, next_ports: bytes, /) -> None:
        """Makes it a routed network. Each router has 16 bits for each host: the port towards it."""

    def set_limits(self, wire: int, mtu: int, queue_bytes: int, /) -> None: ...
    def serve(
        self, host: int, job: int, epoch: int, number: int, key: bytes, addresses: bytes, /
    ) -> None:
        """Gives a job to the host's server, which has this `number` at the controller."""

    def end_job(self, host: int, job: int, epoch: int, /) -> None: ...
    def intrude(self, eagerness: float, seed: int, /) -> None: ...
    def routed_counts(self) -> dict[str, int]: ...
    def oversize(self) -> bytes:
        """The datagrams of data that an MTU has stopped, as network.h's Oversize."""
