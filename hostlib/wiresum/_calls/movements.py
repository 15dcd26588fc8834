"""Describes the calls that move data without reducing it.

Each function checks its arguments and returns a `Call`. The inner function `steps` reads the
tensors later, once earlier calls have finished with them.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from wiresum import _arguments
from wiresum._calls import parts
from wiresum._calls.length_check import LengthCheck
from wiresum._calls.overlap import overlap
from wiresum._calls.parts import Parts, TensorList, as_one
from wiresum._calls.reductions import HANDSHAKE_ONLY, NOTHING
from wiresum._calls.signature import NO_DETAIL, Signature, digest
from wiresum._calls.steps import (
    COLLECTIVE_CHANNEL,
    Call,
    Collective,
    Copy,
    Message,
    Reduction,
    Transfer,
)
from wiresum._calls.tensors import Tensor
from wiresum._engine import ALL_PEERS, INLINE_BYTES
from wiresum._errors import InputError
from wiresum.common.elements import BYTE, OPERATORS, TYPES, Array, ElementType

T = TypeVar("T")


def broadcast(rank: int, size: int, tensor: T, root: int) -> Call[T]:
    root = _arguments.rank("root", root, size)
    view = as_one(tensor, writes=rank != root, any_type=True)
    layout = view.layout() if isinstance(view, TensorList) else None
    signature = _signature("broadcast", view.type, view.size, root, layout)

    def steps() -> Collective:
        data = view.flat_bytes()
        if data.size <= INLINE_BYTES:
            ends = (data, NOTHING) if rank == root else (np.zeros_like(data), data)
            return Collective(signature, _in_handshake(*ends))
        if rank == root:
            return Collective(signature, HANDSHAKE_ONLY, sends=[Transfer(ALL_PEERS, data)])
        return Collective(signature, HANDSHAKE_ONLY, receives=[Transfer(root, data)])

    reads, writes = ([view], []) if rank == root else ([], [view])
    return Call(tensor, reads, writes, steps, signature)


def allgather(rank: int, size: int, tensor: Any, out: Any, kind: str = "allgather") -> Call[Any]:
    own = Tensor(tensor, writes=False, any_type=True)
    out, targets = parts.gathered(tensor, own, out, size)
    if targets.lengths[rank] != own.size:
        raise InputError(
            f"the tensor has {own.size} elements, but rank {rank}'s part of out "
            f"has {targets.lengths[rank]}"
        )
    uneven = targets.lengths if len(set(targets.lengths)) > 1 else None
    signature = _signature(kind, own.type, sum(uneven) if uneven else own.size, layout=uneven)

    def steps() -> Collective:
        data, places = own.flat_bytes(), targets.pieces()
        lengths = [place.size for place in places]
        if sum(lengths) <= INLINE_BYTES:
            whole = np.zeros(sum(lengths), np.uint8)
            pieces = parts.cut(whole, lengths)
            pieces[rank][:] = data
            copies = list(map(Copy, pieces, places))
            return Collective(signature, _in_handshake(whole, whole), copies=copies)
        receives = _transfers(dict(enumerate(places)), rank)
        data = data.copy() if overlap([data], [each.data for each in receives]) else data
        sends = [Transfer(ALL_PEERS, data)] if data.size else []
        return Collective(signature, HANDSHAKE_ONLY, sends, receives, [Copy(data, places[rank])])

    return Call(out, (own,), targets.tensors, steps, signature)


def alltoall(
    rank: int, size: int, tensor: Any, out: Any, splits: Any = None, out_splits: Any = None
) -> Call[Any]:
    sources = Parts("the tensor", tensor, size, writes=False, splits=splits)
    if out is None:
        out = parts.new_exchanged(tensor, sources, size, out_splits)
        out_splits = splits if out_splits is None else out_splits
    targets = Parts("out", out, size, writes=True, splits=out_splits)
    parts.check_same_type(sources.type, targets.type)
    signature = _signature("alltoall", sources.type)

    def steps() -> Collective:
        sent, received = dict(enumerate(sources.pieces())), dict(enumerate(targets.pieces()))
        return _exchange(rank, size, signature, sources.type, sent, received)

    return Call(out, sources.tensors, targets.tensors, steps, signature)


def gather(rank: int, size: int, tensor: Any, out: Any, root: int) -> Call[Any]:
    root = _arguments.rank("root", root, size)
    own = Tensor(tensor, writes=False, any_type=True)
    signature = _signature("gather", own.type, root=root)
    out, targets = parts.gathered(tensor, own, out, size) if rank == root else (None, None)

    def steps() -> Collective:
        received = dict(enumerate(targets.pieces())) if targets else {}
        return _exchange(rank, size, signature, own.type, {root: own.flat_bytes()}, received)

    return Call(out, (own,), targets.tensors if targets else (), steps, signature)


def scatter(rank: int, size: int, tensor: Any, out: Any, root: int) -> Call[Any]:
    root = _arguments.rank("root", root, size)
    sources = Parts("the tensor", tensor, size, writes=False) if rank == root else None
    if out is None and sources is None:
        raise InputError(f"rank {rank} is not the root, so it must pass out to receive into")
    out = parts.new_part(tensor, rank, size) if out is None else out
    own = Tensor(out, any_type=True)
    if sources:
        parts.check_same_type(sources.type, own.type)
    signature = _signature("scatter", own.type, root=root)

    def steps() -> Collective:
        sent = dict(enumerate(sources.pieces())) if sources else {}
        return _exchange(rank, size, signature, own.type, sent, {root: own.flat_bytes()})

    return Call(out, sources.tensors if sources else (), (own,), steps, signature)


def send(rank: int, size: int, tensor: T, dest: int, tag: int) -> Call[T]:
    peer, tag = _peer("dest", dest, rank, size), _tag(tag)
    view = as_one(tensor, writes=False, any_type=True)
    return Call(tensor, (view,), (), lambda: Message(True, tag, Transfer(peer, view.flat_bytes())))


def recv(rank: int, size: int, tensor: T, source: int | None, tag: int) -> Call[T]:
    if size == 1:
        raise InputError("this job has no other rank to receive from")
    peer, tag = ALL_PEERS if source is None else _peer("source", source, rank, size), _tag(tag)
    view = as_one(tensor, writes=True, any_type=True)
    return Call(tensor, (), (view,), lambda: Message(False, tag, Transfer(peer, view.flat_bytes())))


def _signature(
    kind: str, element: ElementType, length: int = 0, root: int = 0, layout: object = None
) -> Signature:
    is_plain = layout is None and element.code < len(TYPES)
    detail = NO_DETAIL if is_plain else digest((element.name, layout))
    return Signature(kind, element.code, length=length, root=root, detail=detail)


def _in_handshake(source: Array, target: Array) -> Reduction:
    """Moves a few bytes in the handshake itself, which saves a round trip.

    Each byte is zero on all ranks but the one that sends it, so their maximum is that rank's.
    """
    return Reduction(source, target, BYTE.engine_code, OPERATORS.index("max"))


def _transfers(pieces: Mapping[int, Array], rank: int) -> list[Transfer]:
    return [Transfer(peer, data) for peer, data in pieces.items() if peer != rank and data.size]


def _exchange(
    rank: int,
    size: int,
    signature: Signature,
    element: ElementType,
    sent: Mapping[int, Array],
    received: Mapping[int, Array],
) -> Collective:
    """A collective of messages between pairs of ranks, with a check of their lengths."""
    check = LengthCheck(rank, size, sent, received, element.dtype.itemsize)
    receives = _transfers(received, rank)
    if overlap(list(sent.values()), [each.data for each in receives]):
        sent = {peer: data.copy() for peer, data in sent.items()}
    copies = [Copy(sent[rank], received[rank])] if rank in sent and rank in received else []
    return Collective(
        signature, check.reduction, _transfers(sent, rank), receives, copies, check.explain
    )


def _peer(name: str, given: int, rank: int, size: int) -> int:
    peer = _arguments.rank(name, given, size)
    if peer == rank:
        raise InputError(f"{name} is rank {rank} itself; a message goes to another rank")
    return peer


def _tag(given: int) -> int:
    tag = _arguments.integer("tag", given)
    if not 0 <= tag < COLLECTIVE_CHANNEL:
        raise InputError(f"tag must be from 0 to 2**63 - 1, not {tag}")
    return tag
