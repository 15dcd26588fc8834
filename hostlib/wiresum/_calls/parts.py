"""Arguments made of several tensors: a list that travels as one, or one part for each rank."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from wiresum import _arguments
from wiresum._calls.tensors import Tensor
from wiresum._errors import InputError
from wiresum.common.elements import BYTE, Array, ElementType

LISTS = (list, tuple)


class TensorList:
    """Tensors packed end to end. With `any_type` their types may differ, and it holds bytes."""

    def __init__(self, tensors: Sequence[object], *, writes: bool, any_type: bool = False) -> None:
        self.members = _members(tensors, writes, any_type)
        self.arrays = [member.array for member in self.members]
        self.type = BYTE if any_type else _common_type(self.members)
        self.size = sum(array.nbytes for array in self.arrays) // self.type.dtype.itemsize
        self.device = self.members[0].device
        self._packed: Array | None = None

    def layout(self) -> object:
        return [(member.type.name, member.size) for member in self.members]

    def flat_bytes(self) -> Array:
        if self._packed is None:
            self._packed = np.concatenate([member.flat_bytes() for member in self.members])
        return self._packed

    def write_back(self) -> None:
        pieces = cut(self.flat_bytes(), [array.nbytes for array in self.arrays])
        for member, piece in zip(self.members, pieces, strict=True):
            member.write_back(piece)


class Parts:
    """A list with a tensor for each rank, or one tensor cut evenly or into rows by `splits`."""

    def __init__(
        self, name: str, value: object, size: int, *, writes: bool, splits: Any = None
    ) -> None:
        if isinstance(value, LISTS):
            check_one_each(name, value, size)
            if splits is not None:
                raise InputError(f"{name} is a list of parts already, so it takes no splits")
            self.tensors = _members(value, writes, any_type=True)
            self.lengths = [tensor.size for tensor in self.tensors]
        else:
            self.tensors = [whole := Tensor(value, writes=writes, any_type=True)]
            if splits is None:
                self.lengths = even_lengths(name, whole.size, size)
            else:
                self.lengths = _row_lengths(name, whole.array, row_counts(name, splits, size))
        self.type = _common_type(self.tensors)

    def pieces(self) -> list[Array]:
        """Each rank's part, as bytes."""
        if len(self.tensors) > 1:
            return [tensor.flat_bytes() for tensor in self.tensors]
        width = self.type.dtype.itemsize
        return cut(self.tensors[0].flat_bytes(), [length * width for length in self.lengths])


def as_one(value: object, *, writes: bool, any_type: bool = False) -> Tensor | TensorList:
    """A tensor or a list of tensors, as one run of elements."""
    if not isinstance(value, LISTS):
        return Tensor(value, writes=writes, any_type=any_type)
    if len(value) == 1:
        return _members(value, writes, any_type)[0]
    return TensorList(value, writes=writes, any_type=any_type)


def cut(data: Array, lengths: Iterable[int]) -> list[Array]:
    return [data[a:b] for a, b in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def check_one_each(name: str, items: Sequence[object], size: int) -> None:
    if len(items) != size:
        raise InputError(f"{name} needs one item for each of {size} ranks, not {len(items)}")


def check_same_type(source: ElementType, out: ElementType) -> None:
    if source.name != out.name:
        raise InputError(f"the tensor holds {source.name}, but out holds {out.name}")


def even_lengths(name: str, total: int, size: int) -> list[int]:
    if total % size:
        raise InputError(f"{name} has {total} elements, which {size} ranks cannot share evenly")
    return [total // size] * size


def row_counts(name: str, splits: Any, size: int) -> list[int]:
    what = f"the list of splits of {name}"
    counts = _arguments.integers(what, splits.tolist() if hasattr(splits, "tolist") else splits)
    check_one_each(what, counts, size)
    if min(counts) < 0:
        raise InputError(f"{what} has a negative number: {counts}")
    return counts


def new_like(model: Any, view: Tensor, shape: Sequence[int]) -> Any:
    """An empty tensor of the same library and type as `model`, of which `view` is the view."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.Tensor):
        return torch.empty(tuple(shape), dtype=model.dtype, device=model.device)
    return np.empty(shape, view.type.dtype)


def new_part(whole: Any, rank: int, size: int) -> Any:
    """An empty tensor for one rank's part of `whole`, with whole rows if they divide evenly."""
    if isinstance(whole, LISTS):
        view = Tensor(whole[rank], writes=False, any_type=True)
        return new_like(whole[rank], view, view.array.shape)
    view = Tensor(whole, writes=False, any_type=True)
    rows, *rest = view.array.shape or (1,)
    return new_like(whole, view, (view.size // size,) if rows % size else (rows // size, *rest))


def new_exchanged(tensor: Any, sources: Parts, size: int, out_splits: Any) -> Any:
    """An empty `out` for an all-to-all: like `tensor`, with the rows that `out_splits` asks for."""
    views = sources.tensors
    if isinstance(tensor, LISTS):
        pairs = zip(tensor, views, strict=True)
        return [new_like(part, view, view.array.shape) for part, view in pairs]
    shape = views[0].array.shape
    if out_splits is not None:
        shape = (sum(row_counts("out", out_splits, size)), *shape[1:])
    return new_like(tensor, views[0], shape)


def gathered(tensor: Any, own: Tensor, out: Any, size: int) -> tuple[Any, Parts]:
    """The `out` of a gather and its parts. The default has a new first axis for the ranks."""
    out = new_like(tensor, own, (size, *own.array.shape)) if out is None else out
    parts = Parts("out", out, size, writes=True)
    check_same_type(own.type, parts.type)
    return out, parts


def _row_lengths(name: str, array: Array, counts: list[int]) -> list[int]:
    rows = len(array) if array.ndim else 1
    if sum(counts) != rows:
        raise InputError(f"{name} has {rows} rows, but its splits add up to {sum(counts)}")
    return [count and count * array.size // rows for count in counts]


def _members(tensors: Sequence[object], writes: bool, any_type: bool) -> list[Tensor]:
    if not tensors:
        raise InputError("the list of tensors is empty")
    members: list[Tensor] = []
    for index, tensor in enumerate(tensors):
        try:
            members.append(Tensor(tensor, writes=writes, any_type=any_type))
        except InputError as error:
            raise InputError(f"item {index} of the list: {error}") from None
        if members[index].device != members[0].device:
            raise InputError(f"items 0 and {index} of the list are on different devices")
    return members


def _common_type(tensors: Sequence[Tensor]) -> ElementType:
    first = tensors[0].type
    for index, tensor in enumerate(tensors):
        if tensor.type.name != first.name:
            raise InputError(
                f"item 0 of the list holds {first.name} and item {index} {tensor.type.name}; "
                "make one call for each type"
            )
    return first
