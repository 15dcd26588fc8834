"""Turns the event loop's records into lines that a person can read."""

import struct
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from wiresum.sansio import FIRST_SERVER
from wiresum.testbed.simulator.wires import Wire

# A TraceRecord of native/network.h, with the header's fields as native/wire/packet.c lays them out.
_RECORD = struct.Struct("=qIIB106s5x")
_HEADER = struct.Struct("!42xBBHIB7sBB6x32s8x")
# An Envelope of native/network.h, a datagram's header, and the start of its first record.
_DATAGRAM = struct.Struct("!16xH6sH6s8x2sH16s46s")
_TYPES = ("garbage", "data", "ping", "pong")
_FATES = ("sent", "lost", "queue full", "corrupted", "sent late", "arrived", "too long")
_SUMS = ("contribution", "result", "piece", "values")
_OTHERS = ("ask", "collect", "probe", "status", "segment", "ack", "echo", "part", "reduced")
_KINDS = dict(enumerate((*_SUMS, *_OTHERS, "preview"), 1))
_FLAGS = ("congested", "to-all", "by-switch", "repair", "grant", "multicast", "urgent", "relay")
_FLAGS_OF_SUMS = (*_FLAGS[:4], "for-owner", "others-by-switch", *_FLAGS[6:])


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
        content = self.note or (_describe_datagram if self.is_routed else _describe)(self.head)
        text = self.note or f"{self.wire!s:16} {self.fate:10} {self.length:4} B  {content}"
        return f"{self.nanoseconds / 1e6:12.4f} ms  {text}".rstrip()


def merge(
    frames: bytes, notes: Sequence[tuple[int, str]], wires: Sequence[Wire], is_routed: bool
) -> list[Record]:
    """Puts the event loop's packed records and the notes in order of time."""
    records = [Record(time, note) for time, note in notes]
    for time, wire, length, fate, head in _RECORD.iter_unpack(frames):
        records.append(Record(time, "", wires[wire], _FATES[fate], length, head, is_routed))
    return sorted(records, key=lambda record: record.nanoseconds)


def _describe(header: bytes) -> str:
    first, flags, job, _, local_ranks, sequence, source, target, domains = _HEADER.unpack(header)
    if not any(header):
        return ""
    kind = _KINDS.get(first & 15, "garbage")
    # Where no ranks share memory, every local rank is 0 and a domain is a rank.
    route = f"rank {source}>{target}"
    if local_ranks:
        route = f"domain {source}.{local_ranks >> 4}>{target}.{local_ranks & 15}"
    words = [f"job {job} {kind} {int.from_bytes(sequence)} {route}"]
    if kind in _SUMS:
        words.append(f"of {_runs(int.from_bytes(domains))}")
    names = _FLAGS_OF_SUMS if kind in _SUMS else _FLAGS
    words += [name for bit, name in enumerate(names) if flags >> bit & 1]
    return " ".join(words)


def _describe_datagram(head: bytes) -> str:
    first, name, sender, counter, start, sizes, middle, rest = _DATAGRAM.unpack(head)
    if not any(head):
        return ""
    kind, detail = _TYPES[first >> 14], first % (1 << 14)
    node = f"server {sender - FIRST_SERVER}" if sender >= FIRST_SERVER else f"rank {sender}"
    text = f"{kind} {int.from_bytes(counter)} from {node}"
    if kind != "data" or not any(start):
        return f"{text}, of {detail} B" if detail else text
    domains = rest[: min(sizes % 64, 32)].rjust(32, b"\0")
    return f"{text}: {_describe(bytes(42) + start + name + middle + domains + bytes(8))}"


def _runs(ranks: int) -> str:
    """For example 0-3,6."""
    runs = []
    for is_member, bits in groupby(range(ranks.bit_length()), key=lambda rank: ranks >> rank & 1):
        first, *rest = bits
        if is_member:
            runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(runs)
