"""Turns a call on a device into calls on the host.

Every rank must cut a collective alike. So only those whose lengths all ranks know are cut, and the
cuts depend on nothing but those lengths.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from wiresum._calls import movements, reductions
from wiresum._calls.overlap import overlap
from wiresum._calls.parts import cut
from wiresum._calls.signature import Signature
from wiresum._calls.steps import Call, Collective
from wiresum._calls.tensors import Tensor, View
from wiresum._devices.copies import DeviceBytes, copying
from wiresum.common.elements import OPERATORS, Array

# A slab holds two of these: a piece's input and its output.
PIECE_BYTES = 4_000_000
# Sums are cut between blocks, so that their bits do not change. Ranks of every release must cut
# alike, which is why 32-bit lanes are cut only between pairs of blocks.
_VALUES_BETWEEN_CUTS = {32: 704, 16: 704, 8: 1408}


class Operand(NamedTuple):
    data: DeviceBytes
    is_read: bool
    is_written: bool


class Piece(NamedTuple):
    """`describe` gets a buffer on the host for each operand, and gives the call on those."""

    operands: Sequence[Operand]
    describe: Callable[..., Call[Any]]


def handshake(call: Call[Any]) -> Call[None] | None:
    """If the call is to be cut, a call that first checks that all ranks agree on the whole."""
    signature = call.signature
    if signature is None or signature.kind not in _CUTTERS:
        return None
    whole = call.writes if signature.kind == "allgather" else (*call.reads, *call.writes)[:1]
    if sum(array.nbytes for view in whole for array in view.arrays) <= PIECE_BYTES:
        return None
    steps = Collective(signature._replace(in_pieces=True), reductions.HANDSHAKE_ONLY)
    return Call(None, (), (), lambda: steps, steps.signature)


class Layout:
    """A call's tensors as bytes on their device. Make it and its pieces within `copying`."""

    def __init__(self, call: Call[Any], device: torch.device, rank: int, size: int) -> None:
        self.call, self.rank, self.size = call, rank, size
        self._device = device
        self._read = dict.fromkeys(_members(call.reads))
        self._written = dict.fromkeys(_members(call.writes))
        self._packed = {view: view.resident.contiguous() for view in self._read | self._written}

    def operand(self, *views: View) -> Operand:
        members = _members(views)
        data = DeviceBytes.of(self._packed[member] for member in members)
        return Operand(data, members[0] in self._read, members[0] in self._written)

    def whole(self) -> Piece:
        views = list(self._packed)

        def describe(*buffers: Array) -> Call[Any]:
            for view, buffer in zip(views, buffers, strict=True):
                view.move_to(buffer)
            return self.call

        return Piece([self.operand(view) for view in views], describe)

    def pieces(self) -> Iterator[Piece]:
        assert self.call.signature
        return _CUTTERS[self.call.signature.kind](self, self.call.signature)

    def release(self) -> None:
        """The program may keep the call for long, and that must not keep a slab."""
        for view in self._packed:
            view.move_to(reductions.NOTHING)

    def unpack(self) -> None:
        """Gives each output that is not contiguous its result."""
        for view in self._written:
            if self._packed[view] is not view.resident:
                with copying(self._device):
                    view.resident.copy_(self._packed[view])


def _members(views: Sequence[View]) -> list[Tensor]:
    return [member for view in views for member in view.members]


def _ranges(length: int, unit: int, most: int) -> Iterator[tuple[int, int]]:
    """Nearly equal ranges, since a short last one would be summed by another rule."""
    units = -(-length // unit)
    count = -(-units // max(most // unit, 1))
    ends = (min(units * index // count * unit, length) for index in range(count + 1))
    return itertools.pairwise(ends)


def _part(operand: Operand, start: int, stop: int) -> Operand:
    return operand._replace(data=operand.data.cut(start, stop))


def _kept_apart(layout: Layout, source: Operand, here: DeviceBytes, there: DeviceBytes) -> Operand:
    """Copies the source if results would land on what later pieces read. In place they cannot."""
    call = layout.call
    if here.extents() == there.extents():
        return source
    reads, writes = (
        [a for view in views for a in view.arrays] for views in (call.reads, call.writes)
    )
    return source._replace(data=source.data.clone()) if overlap(reads, writes) else source


def _byte_lengths(views: Sequence[Tensor], size: int) -> list[int]:
    """Of each rank's part, in a list of parts or in one tensor."""
    lengths = [view.arrays[0].nbytes for view in views]
    return lengths if len(views) > 1 else [lengths[0] // size] * size


def _settings(signature: Signature) -> tuple[str, bool, int]:
    return OPERATORS[signature.op_code], signature.exact, signature.lanes


def _cut_sum(layout: Layout, signature: Signature) -> Iterator[Piece]:
    view, *residuals = layout.call.reads
    dtype, settings = view.members[0].type.dtype, _settings(signature)
    values, losses = layout.operand(view), [layout.operand(each) for each in residuals]

    def describe(buffer: Array, residual: Array | None = None) -> Call[Any]:
        tensor = buffer.view(dtype)
        if signature.kind == "reduce":
            return reductions.reduce(layout.rank, layout.size, tensor, signature.root, *settings)
        loss = None if residual is None else residual.view("float32")
        return reductions.allreduce(tensor, *settings, loss)

    width, block = dtype.itemsize, _VALUES_BETWEEN_CUTS[signature.lanes]
    for start, stop in _ranges(signature.length, block, PIECE_BYTES // width):
        operands = [_part(values, start * width, stop * width)]
        yield Piece(operands + [_part(each, start * 4, stop * 4) for each in losses], describe)


def _cut_reduce_scatter(layout: Layout, signature: Signature) -> Iterator[Piece]:
    (view,), (out,) = layout.call.reads, layout.call.writes
    dtype, settings = view.members[0].type.dtype, _settings(signature)
    ends = list(itertools.accumulate(_byte_lengths(view.members, layout.size), initial=0))
    first, last = ends[layout.rank : layout.rank + 2]
    whole, kept = layout.operand(view), layout.operand(out)
    whole = _kept_apart(layout, whole, whole.data.cut(first, last), kept.data)

    def describe(lengths: list[int], source: Array, target: Array) -> Call[Any]:
        parts = [part.view(dtype) for part in cut(source, lengths)]
        kept = target.view(dtype)
        return reductions.reduce_scatter(layout.rank, layout.size, parts, kept, *settings)

    block = _VALUES_BETWEEN_CUTS[signature.lanes] * dtype.itemsize
    for start, stop in _ranges(whole.data.size, block, PIECE_BYTES):
        lengths = [max(min(b, stop) - max(a, start), 0) for a, b in itertools.pairwise(ends)]
        operands = _part(whole, start, stop), _part(kept, start - first, stop - first)
        yield Piece(operands, partial(describe, lengths))


def _cut_broadcast(layout: Layout, signature: Signature) -> Iterator[Piece]:
    whole = layout.operand(*layout.call.reads, *layout.call.writes)
    describe = partial(movements.broadcast, layout.rank, layout.size, root=signature.root)
    for start, stop in _ranges(whole.data.size, 1, PIECE_BYTES):
        yield Piece([_part(whole, start, stop)], describe)


def _cut_allgather(layout: Layout, signature: Signature) -> Iterator[Piece]:
    """Each piece has some of every rank's part, so that all ranks send at once."""
    own, out = layout.operand(*layout.call.reads), layout.operand(*layout.call.writes)
    lengths = _byte_lengths(_members(layout.call.writes), layout.size)
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    parts = [out.data.cut(start, stop) for start, stop in ends]
    own = _kept_apart(layout, own, own.data, parts[layout.rank])

    def describe(lengths: list[int], source: Array, target: Array) -> Call[Any]:
        return movements.allgather(layout.rank, layout.size, source, cut(target, lengths))

    for start, stop in _ranges(max(lengths), 1, PIECE_BYTES // layout.size):
        shares = [part.cut(start, stop) for part in parts]
        operands = _part(own, start, stop), out._replace(data=DeviceBytes.join(shares))
        yield Piece(operands, partial(describe, [share.size for share in shares]))


_CUTTERS: dict[str, Callable[[Layout, Signature], Iterator[Piece]]] = {
    "allreduce": _cut_sum,
    "reduce": _cut_sum,
    "reduce_scatter": _cut_reduce_scatter,
    "broadcast": _cut_broadcast,
    "allgather": _cut_allgather,
}
