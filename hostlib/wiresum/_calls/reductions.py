"""Describes the calls that reduce. Each is one reduction, of which a rank keeps what it needs.

Each function checks its arguments and returns a `Call`, as in `movements`.
"""

from typing import Any, TypeVar

import numpy as np

from wiresum import _arguments
from wiresum._calls import parts
from wiresum._calls.overlap import overlap
from wiresum._calls.parts import LISTS, TensorList, as_one
from wiresum._calls.signature import NO_DETAIL, Signature, digest
from wiresum._calls.steps import Call, Collective, Reduction
from wiresum._calls.tensors import Tensor
from wiresum._errors import InputError
from wiresum.common.elements import BYTE, operator_code

T = TypeVar("T")

NOTHING = np.empty(0, np.uint8)
HANDSHAKE_ONLY = Reduction(NOTHING, NOTHING, BYTE.engine_code, 0)
_BARRIER = Collective(Signature("barrier"), HANDSHAKE_ONLY)
_NARROW_TYPES = ("float32", "float16", "bfloat16")


class PreferredLanes(int):
    """A job's `lanes`. Unlike a call's own, it gives way in a reduction that cannot take it."""

    def __repr__(self) -> str:
        return "<the job's>"


# The default of a call's `lanes`. It equals 32, which it stands for in a job with no setting.
JOB_LANES = PreferredLanes(32)


def barrier() -> Call[None]:
    return Call(None, (), (), lambda: _BARRIER, _BARRIER.signature)


def allreduce(
    tensor: T, op: str = "sum", exact: bool = False, lanes: int = 32, residual: object = None
) -> Call[T]:
    view = as_one(tensor, writes=True)
    signature = _signature("allreduce", view, op, exact, lanes)
    loss = None if residual is None else _residual(residual, view, signature)

    def steps() -> Collective:
        data, loss_bytes = view.flat_bytes(), None if loss is None else loss.flat_bytes()
        code = view.type.engine_code
        return Collective(signature, Reduction(data, data, code, signature.op_code, 0, loss_bytes))

    views = (view,) if loss is None else (view, loss)
    return Call(tensor, views, views, steps, signature)


def reduce(
    rank: int, size: int, tensor: T, root: int, op: str, exact: bool = False, lanes: int = 32
) -> Call[T]:
    root = _arguments.rank("root", root, size)
    view = as_one(tensor, writes=rank == root)
    signature = _signature("reduce", view, op, exact, lanes)._replace(root=root)

    def steps() -> Collective:
        data = view.flat_bytes()
        target = data if rank == root else NOTHING
        return Collective(
            signature, Reduction(data, target, view.type.engine_code, signature.op_code)
        )

    return Call(tensor, (view,), (view,) if rank == root else (), steps, signature)


def reduce_scatter(
    rank: int, size: int, tensor: Any, out: Any, op: str, exact: bool = False, lanes: int = 32
) -> Call[Any]:
    whole = as_one(tensor, writes=False)
    if isinstance(tensor, LISTS):
        parts.check_one_each("the list", tensor, size)
    if isinstance(whole, TensorList):
        lengths = [member.size for member in whole.members]
    else:
        lengths = parts.even_lengths("the tensor", whole.size, size)
    out = parts.new_part(tensor, rank, size) if out is None else out
    part = Tensor(out)
    parts.check_same_type(whole.type, part.type)
    if part.size != lengths[rank]:
        raise InputError(
            f"out has {part.size} elements, but rank {rank}'s part has {lengths[rank]}"
        )
    detail = digest(lengths) if len(set(lengths)) > 1 else NO_DETAIL
    signature = _signature("reduce_scatter", whole, op, exact, lanes)._replace(detail=detail)
    skipped = sum(lengths[:rank])

    def steps() -> Collective:
        source, target, element = whole.flat_bytes(), part.flat_bytes(), whole.type
        start = skipped * element.dtype.itemsize
        # Chunks go in any order, so a result may overwrite only the values that it is the sum of.
        if overlap([target], [source]) and target.ctypes.data != source.ctypes.data + start:
            source = source.copy()
        values = 2 if element.dtype.kind == "c" else 1  # The engine's, in one element.
        ends = np.cumsum(lengths, dtype=np.uint64) * np.uint64(values)
        codes = element.engine_code, signature.op_code
        reduction = Reduction(source, target, *codes, skipped * values, part_ends=ends)
        return Collective(signature, reduction)

    return Call(out, (whole,), (part,), steps, signature)


def _signature(kind: str, view: Tensor | TensorList, op: str, exact: bool, lanes: int) -> Signature:
    element = view.type
    op_code = operator_code(op, element)
    bits = 32
    if lanes != 32:
        fits = element.name in _NARROW_TYPES and op in ("sum", "avg")
        if isinstance(lanes, PreferredLanes):
            bits = int(lanes) if fits and not exact else 32
        else:
            bits = _arguments.lanes(lanes, exact)
            if not fits:
                raise InputError(
                    f"lanes={bits} is for a sum or avg of {', '.join(_NARROW_TYPES)}, "
                    f"not a {op} of {element.name}"
                )
    detail = digest(view.layout()) if isinstance(view, TensorList) else NO_DETAIL
    return Signature(kind, element.code, op_code, bool(exact), view.size, bits, 0, detail)


def _residual(
    residual: object, view: Tensor | TensorList, signature: Signature
) -> Tensor | TensorList:
    if signature.lanes == 32:
        raise InputError("a residual is for lanes=16 or lanes=8")
    loss = as_one(residual, writes=True)
    if loss.type.name != "float32" or loss.size != view.size:
        raise InputError(
            f"the residual must be {view.size} x float32, not {loss.size} x {loss.type.name}"
        )
    if overlap(loss.arrays, view.arrays):
        raise InputError("the residual shares memory with the tensor")
    return loss
