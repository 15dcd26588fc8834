"""Describes an embedded switch: plain data, cheap to import. `launch` starts one."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, get_args

from wiresum import InputError
from wiresum.p4 import CPU_PORT

HOST_QUEUE, SWITCH_QUEUE = 2048, 512  # Frames.
RATES = (10**3, 10**13)
_UDP_PORTS = (1, 65535)
_CONFIG_VERSION = 1
_MTUS = (68, 16000)


def _require(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{what} must be from {low:g} to {high:g}, not {value:g}")


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """What happens to frames in one direction of a port. The default is a perfect link.

    Attributes:
        rate: Bits a second, counting whole Ethernet frames as tc's TBF does.
        delay: Seconds.
        loss, duplicate, reorder: The probability of each fault, for each frame.
        reorder_delay: The longest extra time, in seconds, for which a reordered frame is held.
        queue: Frames that may wait: by default 512 on egress and 2,048 on ingress.
    """

    rate: float | None = None
    delay: float = 0.0
    loss: float = 0.0
    duplicate: float = 0.0
    reorder: float = 0.0
    reorder_delay: float = 0.002
    queue: int | None = None

    def __post_init__(self) -> None:
        for name in ("loss", "duplicate", "reorder"):
            _require(name, getattr(self, name), 0, 1)
        for name in ("delay", "reorder_delay"):
            _require(name, getattr(self, name), 0, 60)
        if self.rate is not None:
            _require("rate", self.rate, *RATES)
        if self.queue is not None:
            _require("queue", self.queue, 1, 1 << 18)


@dataclass(frozen=True)
class Interface:
    """A network interface in the switch's own network namespace. It needs root.

    Attributes:
        name: Such as "eth1".
        offloads: Whether it is a veth whose ends both offload checksums and UDP segmentation,
            which needs Linux 6.2.
    """

    name: str
    offloads: bool = False


@dataclass(frozen=True, kw_only=True)
class Tunnel:
    """A UDP socket that exchanges whole frames, one a datagram, with 127.0.0.1:`peer_port`.

    Attributes:
        fd: A socket from `launch.bind_udp`. Keep it open to restart the switch at the same address.
        peer_port: The UDP port of the other switch's tunnel.
        peer_fd: The socket at that port, if the caller has it. The tunnel then waits while that
            socket is full.
    """

    fd: int
    peer_port: int
    peer_fd: int | None = None

    def __post_init__(self) -> None:
        _require("the peer's port", self.peer_port, *_UDP_PORTS)


@dataclass(frozen=True, kw_only=True)
class Edge:
    """A UDP socket that stands in for a host's network stack.

    Workers connect() to it and send plain datagrams, which enter the switch as Ethernet/IPv4/UDP
    frames from the host's addresses and the worker's own UDP port. A UDP frame that leaves goes,
    without its headers, to 127.0.0.1 at the frame's UDP destination port.

    Attributes:
        fd: A socket from `launch.bind_udp`, as for a `Tunnel`.
        host_mac, host_ip: The source of the frames that enter the switch.
        destination_mac, destination_ip, destination_port: Their destination.
    """

    fd: int
    host_mac: str
    host_ip: str
    destination_mac: str
    destination_ip: str
    destination_port: int

    def __post_init__(self) -> None:
        _require("the destination port", self.destination_port, *_UDP_PORTS)


@dataclass(frozen=True, kw_only=True)
class Gateway:
    """A summing server's UDP socket, at which the tunnels from its jobs' ranks end.

    It takes and sends nothing until `ports.Ports.open_job` names a job's ranks and their key.

    Attributes:
        fd: A bound socket, of IPv4 or IPv6.
    """

    fd: int


Wire = Interface | Tunnel | Edge | Gateway


@dataclass(frozen=True)
class Port:
    """One port of a switch.

    Attributes:
        number: What the P4 program calls it, from 0 to 510.
        wire: What carries its frames.
        ingress, egress: The rate, delay and faults of each direction.
    """

    number: int
    wire: Wire
    ingress: Shaping = Shaping()
    egress: Shaping = Shaping()

    def __post_init__(self) -> None:
        _require("a port's number", self.number, 0, 510)


@dataclass(frozen=True, kw_only=True)
class SwitchConfig:
    """One switch. It starts with no program, and drops everything until it is given one.

    Attributes:
        name: Names the switch in errors, and in what `SwitchProcess` returns.
        ports: Every port but the CPU port.
        device_id: The id that P4Runtime requests must carry.
        address: Where P4Runtime listens: `unix:PATH`, or `HOST:PORT` (0 takes any free port).
        cpu_port: The port number of packet-in and packet-out.
        mtu: The ports' MTU. Longer frames are dropped and counted.
        seed: Faults are drawn from this, the device id, the port and the direction.
        tap_socket: Where a testbed's switch listens for `wiresum capture`: a path in a private
            folder, since whoever can connect sees every frame.
    """

    name: str
    ports: tuple[Port, ...]
    device_id: int = 1
    address: str = "127.0.0.1:9559"
    cpu_port: int = CPU_PORT
    mtu: int = 1500
    seed: int = 0
    tap_socket: str | None = None

    def __post_init__(self) -> None:
        _require("the device id", self.device_id, 0, 2**64 - 1)
        _require("the CPU port", self.cpu_port, 0, 510)
        _require("the MTU", self.mtu, *_MTUS)
        numbers = [self.cpu_port, *(port.number for port in self.ports)]
        names = [port.wire.name for port in self.ports if isinstance(port.wire, Interface)]
        uses = Counter([*(f"port {n}" for n in numbers), *(f"interface {n}" for n in names)])
        for what, count in uses.items():
            if count > 1:
                raise InputError(f"switch {self.name} uses {what} twice")


def encode(configs: Iterable[SwitchConfig]) -> str:
    """The configurations as one line of JSON."""
    switches = []
    for config in configs:
        switches.append(asdict(config))
        for fields, port in zip(switches[-1]["ports"], config.ports, strict=True):
            fields["kind"] = type(port.wire).__name__
    return json.dumps({"version": _CONFIG_VERSION, "switches": switches})


def decode(line: str) -> list[SwitchConfig]:
    """The inverse of `encode`."""
    try:
        document = json.loads(line)
        if document["version"] != _CONFIG_VERSION:
            raise ValueError(f"its version is {document['version']}, not {_CONFIG_VERSION}")
        return [
            SwitchConfig(**{**fields, "ports": tuple(map(_decode_port, fields["ports"]))})
            for fields in document["switches"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the switch's configuration is not valid: {error}") from error


def _decode_port(fields: dict[str, Any]) -> Port:
    kind = {kind.__name__: kind for kind in get_args(Wire)}[fields["kind"]]
    ingress, egress = Shaping(**fields["ingress"]), Shaping(**fields["egress"])
    return Port(fields["number"], kind(**fields["wire"]), ingress, egress)
