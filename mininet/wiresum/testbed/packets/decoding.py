"""Says in one line what a frame holds. The payload may be cut off, as in a simulator's trace."""

import struct
from ipaddress import IPv4Address
from itertools import groupby

from wiresum import p4
from wiresum.sansio import FIRST_SERVER
from wiresum.testbed.packets import layout

_IPV4 = 0x0800
_ETHER_TYPES = {0x0806: "ARP", 0x86DD: "IPv6", p4.PROBE_ETHER_TYPE: "the controller's link probe"}
_PROTOCOLS = {1: "ICMP", 6: "TCP", 17: "UDP"}
_PLAIN_IP_BYTES = 20
_UDP_BYTES = 8
_FIRST_LANES = struct.Struct("!3i")
# The start of a packet in a datagram, as native/wire/record.h shortens it.
_RECORD = struct.Struct("!2sH16s")
_SET_BYTES = 32


def describe_frame(frame: bytes) -> str:
    ether_type = layout.compiled_header("ethernet")["ether_type"].read(frame)
    if ether_type != _IPV4:
        return _ETHER_TYPES.get(ether_type, f"EtherType {ether_type:#06x}")
    ipv4, udp = layout.compiled_header("ipv4"), layout.compiled_header("udp")
    packet = frame[p4.ETHERNET_BYTES :]
    number = ipv4["protocol"].read(packet)
    protocol = _PROTOCOLS.get(number, f"IP protocol {number}")
    is_plain = 4 * ipv4["header_words"].read(packet) == _PLAIN_IP_BYTES
    if protocol == "UDP" and is_plain and not ipv4["fragment_offset"].read(packet):
        datagram = packet[_PLAIN_IP_BYTES:]
        if p4.SERVICE_PORT in (udp["source"].read(datagram), udp["destination"].read(datagram)):
            return describe_packet(datagram[_UDP_BYTES:])
    source, target = (IPv4Address(ipv4[end].read(packet)) for end in ("source", "destination"))
    return f"{protocol} {source}>{target}"


def describe_packet(packet: bytes) -> str:
    """For one that begins with our header."""
    if len(packet) < p4.HEADER_BYTES:
        return "garbage, shorter than a header"
    kind = layout.KINDS.get(layout.header()["kind"].read(packet), "garbage")
    fields = layout.fields_of(kind)

    def read(name: str) -> int:
        return fields[name].read(packet)

    # Where no ranks share memory, every local rank is 0 and a domain is a rank.
    source, target = read("source"), read("target")
    route = f"rank {source}>{target}"
    if read("source_local") or read("target_local"):
        route = f"domain {source}.{read('source_local')}>{target}.{read('target_local')}"
    words = [f"job {read('job')} {kind} {read('sequence')} {route}"]
    if layout.is_sum(kind):
        words.append(f"of {_runs(read('ranks'))}")
    elif kind == "segment":
        words.append(f"at {read('offset')} of {read('length')} B")
    flags, names = read("flags"), layout.flags_of(kind)
    words += [name.replace("_", "-") for bit, name in enumerate(names) if flags >> bit & 1]
    if layout.has_lanes(kind) and len(packet) >= p4.HEADER_BYTES + _FIRST_LANES.size:
        words.append("[{} {} {} ...]".format(*_FIRST_LANES.unpack_from(packet, p4.HEADER_BYTES)))
    return " ".join(words)


def describe_datagram(datagram: bytes) -> str:
    """For a tunnel's datagram on a routed network. It names a packet that begins the data."""
    fields = {name: field.read(datagram) for name, field in layout.DATAGRAM.items()}
    kind = layout.DATAGRAM_TYPES.get(fields["type"], "garbage")
    sender, detail = fields["sender"], fields["detail"]
    node = f"server {sender - FIRST_SERVER}" if sender >= FIRST_SERVER else f"rank {sender}"
    text = f"{kind} {fields['counter']} from {node}"
    if kind == "data" and (header := first_header(datagram)):
        return f"{text}: {describe_packet(header)}"
    return f"{text}, of {detail} B" if detail else text


def first_header(datagram: bytes) -> bytes | None:
    """The whole header of the packet that begins a datagram's data, if one does."""
    record = datagram[layout.DATAGRAM_HEADER_BYTES :].ljust(_RECORD.size, b"\0")
    start, sizes, middle = _RECORD.unpack_from(record)
    if not any(start):
        return None
    name = datagram[layout.DATAGRAM["job"].span] + datagram[layout.DATAGRAM["epoch"].span]
    ranks = record[_RECORD.size :][: min(sizes % 64, _SET_BYTES)].rjust(_SET_BYTES, b"\0")
    return b"".join((start, name, middle, ranks)).ljust(p4.HEADER_BYTES, b"\0")


def _runs(ranks: int) -> str:
    """For example 0-3,6."""
    runs = []
    for is_member, bits in groupby(range(ranks.bit_length()), key=lambda rank: ranks >> rank & 1):
        first, *rest = bits
        if is_member:
            runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(runs)
