"""Opens and tunes the socket behind each kind of port. Frames move in C."""

import contextlib
import ipaddress
import mmap
import os
import re
import socket
import struct
from dataclasses import dataclass

from wiresum import InputError
from wiresum.softswitch.config import Edge, Gateway, Interface, Tunnel, Wire

# Linux's values, which the socket module lacks.
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE, _SO_MEMINFO = 32, 33, 55
_UDP_SEGMENT, _UDP_GRO = 103, 104
_SOL_PACKET, _ETH_P_ALL, _TPACKET_V2, _PACKET_MR_PROMISC = 263, 3, 1, 1
_PACKET_ADD_MEMBERSHIP, _PACKET_RX_RING, _PACKET_STATISTICS, _PACKET_VERSION = 1, 5, 6, 10
_PACKET_COPY_THRESH, _PACKET_VNET_HDR, _PACKET_QDISC_BYPASS, _PACKET_IGNORE_OUTGOING = 7, 15, 20, 23

_BUFFER_BYTES = 16 << 20
_RING_BLOCK_BYTES = 1 << 16
_LEAST_RING_BYTES = 4 << 20
_LEAST_RING_SLOTS = 1024
_ORDINARY_MTU = 1500
_SLOT_OVERHEAD_BYTES = 94  # The slot's header, the offloads' header, Ethernet and a VLAN tag.


@dataclass
class PortSocket:
    socket: socket.socket
    can_segment: bool = False
    edge_header: bytes = b""
    ring: mmap.mmap | None = None
    slot_bytes: int = 0
    peer_fd: int = -1
    is_gateway: bool = False
    _ring_overflows: int = 0

    @property
    def is_capped(self) -> bool:
        return self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) < _BUFFER_BYTES

    def overflows(self) -> int:
        """What the kernel dropped because the switch did not read in time."""
        if self.ring is None:
            return int(struct.unpack("9I", self._option(socket.SOL_SOCKET, _SO_MEMINFO, 36))[8])
        # Reading a ring's statistics clears them.
        _, dropped = struct.unpack("2I", self._option(_SOL_PACKET, _PACKET_STATISTICS, 8))
        self._ring_overflows += int(dropped)
        return self._ring_overflows

    def close(self) -> None:
        if self.ring is not None:
            self.ring.close()
        self.socket.close()

    def _option(self, level: int, name: int, size: int) -> bytes:
        return self.socket.getsockopt(level, name, size)


def open_wire(wire: Wire, mtu: int) -> PortSocket:
    return _open_interface(wire, mtu) if isinstance(wire, Interface) else _open_udp(wire)


def open_cpu_port() -> tuple[PortSocket, socket.socket]:
    """The CPU port, and the non-blocking socket at which its frames come and go."""
    inner, outer = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    outer.setblocking(False)
    return PortSocket(inner), outer


def granted_buffer_bytes() -> int:
    """The smaller of the two buffers that this process can get for a socket, as sysctl counts."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        _enlarge_buffers(probe)
        options = socket.SO_RCVBUF, socket.SO_SNDBUF
        # The kernel doubles what it grants, to allow for its own records.
        return min(probe.getsockopt(socket.SOL_SOCKET, option) for option in options) // 2


def _open_udp(wire: Tunnel | Edge | Gateway) -> PortSocket:
    header = edge_header(wire) if isinstance(wire, Edge) else b""
    udp = socket.socket(fileno=os.dup(wire.fd))
    if isinstance(wire, Tunnel):
        udp.connect(("127.0.0.1", wire.peer_port))
    _enlarge_buffers(udp)
    _try_option(udp, socket.IPPROTO_UDP, _UDP_GRO, 1)
    can_segment = _try_option(udp, socket.IPPROTO_UDP, _UDP_SEGMENT, 0)
    peer_fd = wire.peer_fd if isinstance(wire, Tunnel) and wire.peer_fd is not None else -1
    return PortSocket(
        udp, can_segment, header, peer_fd=peer_fd, is_gateway=isinstance(wire, Gateway)
    )


def _open_interface(wire: Interface, mtu: int) -> PortSocket:
    name = wire.name
    try:
        index = socket.if_nametoindex(name)
    except (OSError, ValueError):
        raise InputError(f"there is no interface named {name!r}") from None
    try:
        # With no protocol it receives nothing until it is bound, when the ring is ready.
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    except PermissionError:
        raise InputError(f"using interface {name} as a port needs root") from None
    # With offloads, what exceeds a slot is read from the socket, so filling the slot is wasted.
    longest = min(mtu, _ORDINARY_MTU) if wire.offloads else mtu
    slot_bytes = 1 << (longest + _SLOT_OVERHEAD_BYTES - 1).bit_length()
    size = max(_LEAST_RING_BYTES, _LEAST_RING_SLOTS * slot_bytes)
    blocks, slots = size // _RING_BLOCK_BYTES, size // slot_bytes
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(raw)
        _enlarge_buffers(raw)
        # Version 3 hands frames over a block at a time, which delays them.
        raw.setsockopt(_SOL_PACKET, _PACKET_VERSION, _TPACKET_V2)
        raw.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)
        raw.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        if wire.offloads:
            raw.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
            raw.setsockopt(_SOL_PACKET, _PACKET_COPY_THRESH, 1)
        geometry = struct.pack("4I", _RING_BLOCK_BYTES, blocks, slot_bytes, slots)
        raw.setsockopt(_SOL_PACKET, _PACKET_RX_RING, geometry)
        membership = struct.pack("iHH8x", index, _PACKET_MR_PROMISC, 0)
        raw.setsockopt(_SOL_PACKET, _PACKET_ADD_MEMBERSHIP, membership)
        raw.bind((name, _ETH_P_ALL))
        ring = mmap.mmap(raw.fileno(), size)
        on_failure.pop_all()
    return PortSocket(raw, wire.offloads, ring=ring, slot_bytes=slot_bytes)


def _enlarge_buffers(target: socket.socket) -> None:
    # Only root may pass the system's limit.
    for forced, capped in (_SO_RCVBUFFORCE, socket.SO_RCVBUF), (_SO_SNDBUFFORCE, socket.SO_SNDBUF):
        if not _try_option(target, socket.SOL_SOCKET, forced, _BUFFER_BYTES):
            target.setsockopt(socket.SOL_SOCKET, capped, _BUFFER_BYTES)


def _try_option(target: socket.socket, level: int, name: int, value: int) -> bool:
    try:
        target.setsockopt(level, name, value)
    except OSError:
        return False
    return True


def edge_header(edge: Edge) -> bytes:
    """Ethernet, IPv4 and UDP, with zero for the lengths and the source port."""
    try:
        addresses = [ipaddress.IPv4Address(ip).packed for ip in (edge.host_ip, edge.destination_ip)]
    except ValueError as error:
        raise InputError(f"an edge's IP address is not valid: {error}") from None
    dont_fragment, time_to_live = 0x4000, 64
    ip = bytearray(
        struct.pack("!B5xHBB2x4s4s", 0x45, dont_fragment, time_to_live, socket.SOL_UDP, *addresses)
    )
    ip[10:12] = (-int.from_bytes(ip) % 0xFFFF).to_bytes(2)
    ethernet = _mac(edge.destination_mac) + _mac(edge.host_mac) + b"\x08\x00"
    return ethernet + ip + struct.pack("!2xH4x", edge.destination_port)


def _mac(text: str) -> bytes:
    if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", text, re.IGNORECASE):
        raise InputError(f"{text!r} is not a MAC address")
    return bytes.fromhex(text.replace(":", ""))
