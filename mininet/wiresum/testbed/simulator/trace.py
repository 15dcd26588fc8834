"""Turns the event loop's records into lines that a person can read."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from wiresum.testbed.packets.decoding import describe_datagram, describe_frame
from wiresum.testbed.simulator.wires import Wire

_RECORD = struct.Struct("=qIIB106s5x")  # A TraceRecord of native/network.h.
_ENVELOPE_BYTES = 16  # An Envelope of the same, which comes before a datagram.
_FATES = ("sent", "lost", "queue full", "corrupted", "sent late", "arrived", "too long")


class Record(NamedTuple):
    """What became of a frame on a wire, or else a note. It prints as a line of a trace."""

    nanoseconds: int
    note: str = ""
    wire: Wire | None = None
    fate: str = ""
    length: int = 0
    head: bytes = b""  # The frame up to the end of our header.
    is_routed: bool = False

    def __str__(self) -> str:
        text = self.note or f"{self.wire!s:16} {self.fate:10} {self.length:4} B  {self._content()}"
        return f"{self.nanoseconds / 1e6:12.4f} ms  {text}".rstrip()

    def _content(self) -> str:
        if not any(self.head):
            return ""
        if self.is_routed:
            return describe_datagram(self.head[_ENVELOPE_BYTES:])
        return describe_frame(self.head)


def merge(
    frames: bytes, notes: Sequence[tuple[int, str]], wires: Sequence[Wire], is_routed: bool
) -> list[Record]:
    """Puts the event loop's packed records and the notes in order of time."""
    records = [Record(time, note) for time, note in notes]
    for time, wire, length, fate, head in _RECORD.iter_unpack(frames):
        records.append(Record(time, "", wires[wire], _FATES[fate], length, head, is_routed))
    return sorted(records, key=lambda record: record.nanoseconds)
