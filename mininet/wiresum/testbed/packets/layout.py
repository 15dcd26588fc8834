"""The fields of our headers, and the names of the kinds and flags.

The compiled P4 gives the fields. A switch reads few kinds and flags, so those are listed here, and
tests hold the lists to native/wire/packet.h.
"""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wiresum import p4

_SUMS = ("contribution", "result", "piece", "values")
_OTHERS = ("ask", "collect", "probe", "status", "segment", "ack", "echo", "part", "reduced")
KINDS = dict(enumerate((*_SUMS, *_OTHERS, "preview"), 1))
# From the lowest bit up.
_FLAGS = ("congested", "to_all", "by_switch", "repair", "grant", "multicast", "urgent", "relay")
_FLAGS_OF_SUMS = (*_FLAGS[:4], "for_owner", "others_by_switch", "trimmed", *_FLAGS[7:])

DATAGRAM_TYPES = {1: "data", 2: "ping", 3: "pong"}
DATAGRAM_HEADER_BYTES = 24


class Field(NamedTuple):
    """A big-endian number, which begins `start` bits into its header."""

    start: int
    bits: int

    @property
    def span(self) -> slice:
        """The bytes that hold it."""
        return slice(self.start // 8, (self.start + self.bits + 7) // 8)

    @property
    def shift(self) -> int:
        return -(self.start + self.bits) % 8

    def read(self, header: bytes) -> int:
        return int.from_bytes(header[self.span]) >> self.shift & (1 << self.bits) - 1


def _in_order(widths: Iterable[tuple[str, int]], start: int = 0) -> dict[str, Field]:
    fields = {}
    for name, bits in widths:
        fields[name] = Field(start, bits)
        start += bits
    return fields


# What a tunnel on a routed network puts first. native/wire/tunnels.c writes it, and no P4 reads it.
DATAGRAM = _in_order(
    {
        "type": 2,
        "detail": 14,
        "job": 16,
        "epoch": 32,
        "sender": 16,
        "counter": 48,
        "tag": 64,
    }.items()
)


@functools.cache
def compiled_header(name: str) -> Mapping[str, Field]:
    """The fields of one of the P4's headers, such as `ipv4`. They are the same in each profile."""
    program = json.loads(p4.STANDARD.json_path.read_bytes())
    kind = next(each["header_type"] for each in program["headers"] if each["name"] == name)
    fields = next(each["fields"] for each in program["header_types"] if each["name"] == kind)
    return _in_order((field, bits) for field, bits, *_ in fields)


@functools.cache
def header() -> Mapping[str, Field]:
    """Our header as the P4 has it, but with the byte of flags as one field."""
    compiled = compiled_header("wiresum")
    flags = Field(compiled[_FLAGS[0]].span.start * 8, len(_FLAGS))
    return dict(
        ("flags", flags) if field.span == flags.span else (name, field)
        for name, field in compiled.items()
    )


@functools.cache
def fields_of(kind: str) -> Mapping[str, Field]:
    """The header of one kind. Messages have their own uses for the fields of sums."""
    fields = dict(header())
    if kind in ("segment", "preview"):
        message = [("offset", 64), ("length", 64), ("key", 128)]
        fields |= _in_order(message, fields.pop("ranks").start)
    elif kind == "ack":
        uses = {"exponent0": "marks", "exponent1": "room", "ranks": "received"}
        fields = {uses.get(name, name): field for name, field in fields.items()}
    return dict(sorted(fields.items(), key=lambda item: item[1]))


def flags_of(kind: str) -> tuple[str, ...]:
    """The flags' names in one kind, from the lowest bit up."""
    return _FLAGS_OF_SUMS if is_sum(kind) or kind == "reduced" else _FLAGS


def is_sum(kind: str) -> bool:
    """Whether the kind's `ranks` says whose values it holds."""
    return kind in _SUMS


def has_lanes(kind: str) -> bool:
    """Whether the kind's payload is worth showing as 32-bit integers."""
    return is_sum(kind) and kind != "values"
