"""Turns the event loop's records into lines that a person can read."""

import heapq
import struct
from collections.abc import Iterator, Sequence
from itertools import groupby

from wiresum.testbed.simulator.wires import Wire

# A TraceRecord of native/network.h, with the header's fields as native/wire.c lays them out.
_RECORD = struct.Struct("=qIIB42x64s5x")
_HEADER = struct.Struct("!BBHIQBB6x32s8x")
_FATES = ("sent", "lost", "queue full", "corrupted", "sent late", "arrived")
_SUMS = ("contribution", "result", "piece", "values")
_KINDS = dict(enumerate((*_SUMS, "ask", "collect", "probe", "status", "segment", "ack"), 1))
_FLAGS = ("congested", "to-all", "by-switch", "repair", "grant", "multicast", "urgent")


def lines(records: bytes, notes: Sequence[tuple[int, str]], wires: Sequence[Wire]) -> Iterator[str]:
    frames = (
        (time, f"{wires[wire]!s:16} {_FATES[fate]:10} {length:4} B  {_describe(header)}".rstrip())
        for time, wire, length, fate, header in _RECORD.iter_unpack(records)
    )
    for time, text in heapq.merge(notes, frames, key=lambda line: line[0]):
        yield f"{time / 1e6:12.4f} ms  {text}"


def _describe(header: bytes) -> str:
    first, flags, job, _, sequence, source, target, ranks = _HEADER.unpack(header)
    if not any(header):
        return ""
    kind = _KINDS.get(first & 15, "garbage")
    words = [f"job {job} {kind} {sequence} rank {source}>{target}"]
    if kind in _SUMS:
        words.append(f"of {_runs(int.from_bytes(ranks))}")
    words += [name for bit, name in enumerate(_FLAGS) if flags >> bit & 1]
    return " ".join(words)


def _runs(ranks: int) -> str:
    """For example 0-3,6."""
    runs = []
    for is_member, bits in groupby(range(ranks.bit_length()), key=lambda rank: ranks >> rank & 1):
        first, *rest = bits
        if is_member:
            runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(runs)
