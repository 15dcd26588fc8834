"""The headers that carry a packet-in's and a packet-out's metadata on the CPU port."""

from finsy.proto import p4i, p4r

from wiresum import InputError
from wiresum.softswitch.p4runtime import values


class ControllerHeaders:
    def __init__(self, p4info: p4i.P4Info) -> None:
        headers = {h.preamble.name: list(h.metadata) for h in p4info.controller_packet_metadata}
        self._in = headers.get("packet_in", [])
        self._out = {field.id: field for field in headers.get("packet_out", [])}

    def to_frame(self, packet: p4r.PacketOut) -> bytes:
        """Metadata that is left out is zero."""
        given = {}
        for item in packet.metadata:
            field = values.find(self._out, item.metadata_id, "packet-out metadata")
            given[field.id] = values.decode(item.value, field.bitwidth, field.name)
        header = bits = 0
        for field in self._out.values():
            header = header << field.bitwidth | given.get(field.id, 0)
            bits += field.bitwidth
        return (header << -bits % 8).to_bytes((bits + 7) // 8) + packet.payload

    def from_frame(self, frame: bytes) -> p4r.PacketIn:
        size = (sum(field.bitwidth for field in self._in) + 7) // 8
        if len(frame) < size:
            raise InputError("the frame is shorter than the packet-in header")
        packet = p4r.PacketIn(payload=frame[size:])
        header, shift = int.from_bytes(frame[:size]), 8 * size
        for field in self._in:
            shift -= field.bitwidth
            value = (header >> shift) % (1 << field.bitwidth)
            packet.metadata.add(metadata_id=field.id, value=values.encode(value))
        return packet
