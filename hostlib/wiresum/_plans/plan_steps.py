"""Turns one rank's hops into a table of steps, which native/python/plan_table.c reads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wiresum._calls.steps import COLLECTIVE_CHANNEL
from wiresum.common.elements import Array
from wiresum.rpc import controller_pb2 as pb

LANE_BYTES = 4
_SCRATCH = 0


class _Kind(IntEnum):
    """The ws_step_kind of native/plan/plan.h."""

    SEND = 0
    RECEIVE = 1
    ENCODE = 2
    ADD = 3
    DECODE = 4


class Steps(NamedTuple):
    """They work on a list of buffers, the first of which is scratch."""

    table: Array
    length: int
    scratch_bytes: int


class _Place(NamedTuple):
    buffer: int
    offset: int
    length: int


class _Value(NamedTuple):
    """Lanes that are in `place` once `step` has ended."""

    step: int
    place: _Place


class _Builder:
    def __init__(self) -> None:
        self._rows: list[list[int]] = []
        self._followers: list[list[int]] = []
        self._scratch_bytes = 0

    def scratch(self, length: int) -> _Place:
        self._scratch_bytes += length
        return _Place(_SCRATCH, self._scratch_bytes - length, length)

    def compute(self, kind: _Kind, place: _Place, operand: int, after: Sequence[int] = ()) -> int:
        return self._add([kind, 0, 0, *place, operand], after)

    def message(self, hop: pb.Hop, place: _Place, after: Sequence[int] = ()) -> int:
        kind = _Kind.SEND if hop.sends else _Kind.RECEIVE
        return self._add([kind, hop.peer, COLLECTIVE_CHANNEL + 1 + hop.number, *place, 0], after)

    def finish(self) -> Steps:
        pairs = zip(self._rows, self._followers, strict=True)
        words = [word for row, followers in pairs for word in (*row, len(followers))]
        words += [step for followers in self._followers for step in followers]
        return Steps(np.array(words, np.uint64), len(self._rows), self._scratch_bytes)

    def _add(self, row: list[int], after: Sequence[int]) -> int:
        for earlier in after:
            self._followers[earlier].append(len(self._rows))
        self._rows.append([*row, len(after)])
        self._followers.append([])
        return len(self._rows) - 1


def movement_steps(
    hops: Sequence[pb.Hop], length: int, sources: Sequence[int], targets: Sequence[int]
) -> Steps:
    """For blocks of `length` bytes. The buffers are scratch, then those two lists of blocks."""
    builder = _Builder()
    buffers = {block: number for number, block in enumerate([*sources, *targets], 1)}
    received: dict[int, tuple[int, int, _Place]] = {}
    for hop in hops:
        start, stop = int(hop.start * length), int(hop.stop * length)
        is_at_home = hop.block in buffers and (buffers[hop.block] <= len(sources)) == hop.sends
        if hop.after:
            _, first, whole = received[hop.after[0]]
            place = _Place(whole.buffer, whole.offset + start - first, stop - start)
        elif is_at_home:
            place = _Place(buffers[hop.block], start, stop - start)
        else:
            place = builder.scratch(stop - start)
        step = builder.message(hop, place, [received[number][0] for number in hop.after])
        if not hop.sends:
            received[hop.number] = step, start, place
    return builder.finish()


def sum_steps(hops: Sequence[pb.Hop], elements: int, blocks: int) -> Steps:
    """For a tensor of `elements` in `blocks` equal blocks. Scratch is the only buffer."""
    builder = _Builder()
    chunks: dict[tuple[int, float], _Chunk] = {}
    kept: Mapping[_Chunk, list[pb.Hop]] = defaultdict(list)
    for hop in hops:
        if (chunk := chunks.get((hop.block, hop.start))) is None:
            low, high = (elements * (hop.block + edge) // blocks for edge in (0, 1))
            first, stop = (low + int(edge * (high - low)) for edge in (hop.start, hop.stop))
            chunk = chunks[hop.block, hop.start] = _Chunk(builder, first, stop - first)
        if hop.sends:
            chunk.send(hop)
        else:
            chunk.receive(hop)
        if hop.kept:
            kept[chunk].append(hop)
    for chunk, terms in kept.items():
        chunk.keep([hop.number for hop in terms])
    return builder.finish()


class _Chunk:
    """A rank's share in one chunk's sum. No lanes change once a send or a sum may read them."""

    def __init__(self, builder: _Builder, first: int, count: int) -> None:
        self._builder = builder
        self._first = first
        self._bytes = count * LANE_BYTES
        self._copies: dict[int, _Value] = {}
        self._terms: dict[int, _Value] = {}
        self._sums: dict[frozenset[int], _Value] = {}

    def receive(self, hop: pb.Hop) -> None:
        place = self._builder.scratch(self._bytes)
        value = _Value(self._builder.message(hop, place), place)
        (self._terms if hop.add else self._copies)[hop.number] = value

    def send(self, hop: pb.Hop) -> None:
        step, place = self._value(hop.after)
        self._builder.message(hop, place, [step])

    def keep(self, numbers: Sequence[int]) -> None:
        step, place = self._value(numbers)
        self._builder.compute(_Kind.DECODE, place, self._first, [step])

    def _value(self, numbers: Sequence[int]) -> _Value:
        """A copy as it came, or else this rank's own lanes plus the terms."""
        if numbers and numbers[0] in self._copies:
            return self._copies[numbers[0]]
        if (key := frozenset(numbers)) not in self._sums:
            place = self._builder.scratch(self._bytes)
            step = self._builder.compute(_Kind.ENCODE, place, self._first)
            for term in map(self._terms.__getitem__, numbers):
                step = self._builder.compute(_Kind.ADD, place, term.place.offset, [step, term.step])
            self._sums[key] = _Value(step, place)
        return self._sums[key]
