"""Our packets in scapy, written from the wire format and sharing no code with the product."""

import struct
import zlib
from dataclasses import dataclass, field, fields, replace

import numpy as np
from scapy.fields import BitField, ByteField, IntField, ShortField, StrFixedLenField
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Packet, bind_layers
from scapy.utils import checksum

from wiresum.p4 import SERVICE_PORT

CONTRIBUTION = 1
RESULT = 2
HOST_KIND = 7  # Any kind that only hosts understand.
FOR_OWNER = 2  # In `host_flags`, which begin at the fourth bit of the byte.

SERVICE_IP = "10.255.0.1"
SERVICE_MAC = "02:00:00:00:ff:01"


class Wiresum(Packet):
    fields_desc = (
        BitField("version", 2, 4),
        BitField("kind", CONTRIBUTION, 4),
        BitField("host_flags", 0, 5),
        BitField("by_switch", 0, 1),
        BitField("to_all", 0, 1),
        BitField("congested", 0, 1),
        ShortField("job", 0),
        IntField("epoch", 0),
        BitField("source_local", 0, 4),
        BitField("target_local", 0, 4),
        BitField("sequence", 0, 56),
        ByteField("source", 0),
        ByteField("target", 0),
        StrFixedLenField("exponents", bytes(6), 6),
        BitField("ranks", 0, 256),
        IntField("payload_check", 0),
        IntField("crc", None),
    )

    def post_build(self, header, payload):
        if self.crc is None:
            header = header[:-4] + struct.pack("!I", zlib.crc32(header[:-4]))
        return header + payload


bind_layers(UDP, Wiresum, dport=SERVICE_PORT)
bind_layers(UDP, Wiresum, sport=SERVICE_PORT)


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """All that follows the UDP header, in a form that pytest compares field by field."""

    version: int = 2
    kind: int = CONTRIBUTION
    host_flags: int = 0
    by_switch: int = 0
    to_all: int = 0
    congested: int = 0
    job: int
    epoch: int
    source_local: int = 0
    target_local: int = 0
    sequence: int
    source: int
    target: int
    exponents: bytes = bytes(6)
    ranks: int = 0
    payload_check: int = 0
    data: bytes = field(default=b"", repr=False)

    def but(self, **changes):
        return replace(self, **changes)

    def layer(self):
        return Wiresum(**{name: getattr(self, name) for name in _HEADER_FIELDS}) / self.data

    @classmethod
    def of(cls, frame):
        """The chunk in a frame that a switch sent, which a host's network stack must accept."""
        packet = Ether(frame)
        assert checksum(frame[14:34]) == 0
        assert (packet[IP].len, packet[UDP].len) == (len(frame) - 14, len(frame) - 34)
        assert packet[UDP].chksum == 0
        assert Wiresum in packet
        return cls.of_packet(frame[42:])

    @classmethod
    def of_packet(cls, packet):
        layer = Wiresum(packet)
        assert layer.crc == zlib.crc32(packet[:60])
        return cls(**{name: getattr(layer, name) for name in _HEADER_FIELDS}, data=packet[64:])


_HEADER_FIELDS = [each.name for each in fields(Chunk) if each.name != "data"]


def rank_set(*ranks):
    return sum(1 << rank for rank in ranks)


def ranks_in(bits):
    return [rank for rank in range(bits.bit_length()) if bits >> rank & 1]


def lanes(values):
    """A payload from 32-bit values."""
    return np.asarray(values, dtype=">u4").tobytes()


def summed(*chunks):
    """The protocol's one rule. The sum has the source of the last chunk."""
    values = sum(np.frombuffer(chunk.data, ">u4").astype(np.uint64) for chunk in chunks)
    return chunks[-1].but(
        data=lanes(values % 2**32),
        ranks=sum(chunk.ranks for chunk in chunks),
        payload_check=sum(chunk.payload_check for chunk in chunks) % 2**32,
        exponents=bytes(max(chunk.exponents[block] for chunk in chunks) for block in range(6)),
        congested=max(chunk.congested for chunk in chunks),
    )


def completed(*chunks):
    """The result that a root makes of these chunks."""
    return summed(*chunks).but(kind=RESULT, to_all=1, by_switch=1)
