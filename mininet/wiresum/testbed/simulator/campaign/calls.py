"""The calls that a trial's ranks make, each with its data and its right answer.

A `Call` is one event in a job, such as a broadcast. Its `invocations` say which methods a given
rank calls for it, and judge what they return. The answers come from NumPy, never from the library.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from wiresum.common.elements import Array
from wiresum.testbed.simulator.campaign import reference

_NOISE_VALUES = 1 << 20
_EAGER_BYTES = 132 << 10  # A longer send waits for its receive.
_RUN_VALUES = 500  # Not a multiple of a block, so neighbouring chunks get different exponents.
_MATRIX_COLUMNS = 16
_MULTICASTS = ("broadcast", "allgather")


class Invocation(NamedTuple):
    """One rank's call of one method. `name` is that of the blocking form."""

    name: str
    arguments: dict[str, Any]
    is_right: Callable[[Any], bool]  # Takes what the method returned.
    is_mismatch: bool = False  # Whether it must raise MismatchError.
    sender: int | None = None  # What a `Receipt` must give as its source.


@dataclass(kw_only=True)
class Call(ABC):
    """`name` is a method of `Communicator`, and `ranks` the size of the communicator."""

    name: str
    ranks: int
    root: int
    salt: int  # Picks the data.
    in_subgroup: bool
    ring_voter: int | None

    @abstractmethod
    def invocations(self, rank: int) -> Iterator[Invocation]:
        """Makes fresh tensors for what `rank` calls, in order."""


@dataclass(kw_only=True)
class Reduction(Call):
    """An allreduce, reduce or reduce_scatter."""

    count: int
    dtype: np.dtype[np.generic]
    op: str
    exact: bool
    lanes: int  # Those that apply.
    has_residual: bool
    as_list: bool  # Whether the tensor is given in pieces.
    exponents: tuple[int, ...]  # The scales that its floats take in turn.
    non_finite: tuple[tuple[int, int, float], ...]  # Rank, element and value.
    dissenter: tuple[int, int] | None  # A rank, and the other count that it gives.
    inherits_lanes: bool = False  # Whether it leaves `lanes` to its job.
    zeros: tuple[int, float] | None = None  # The length of a row, and the share that are zero.
    _first_result: bytes | None = field(default=None, repr=False)

    def invocations(self, rank: int) -> Iterator[Invocation]:
        own: Array = self._inputs[rank]
        tensor = own.copy()
        if self.dissenter and self.dissenter[0] == rank:
            tensor = np.ones(self.dissenter[1], self.dtype)
        is_cut = self.as_list or (self.name == "reduce_scatter" and len(tensor) % self.ranks)
        given = [tensor[self._part(each, len(tensor))] for each in range(self.ranks * bool(is_cut))]
        arguments: dict[str, Any] = {"tensor": given or tensor, "op": self.op, "exact": self.exact}
        if not self.inherits_lanes:
            arguments["lanes"] = self.lanes
        if self.name == "reduce":
            arguments["root"] = self.root
        if self.has_residual:
            arguments["residual"] = residual = self._residuals[rank].copy()

        def is_right(result: Array) -> bool:
            if self.name == "reduce_scatter":
                return reference.agrees(result, self._expected[self._part(rank, self.count)])
            if self.name == "reduce" and rank != self.root:
                return tensor.tobytes() == own.tobytes()
            if self.has_residual and not np.array_equal(residual, self._next_residuals[rank]):
                return False
            # The reference leaves a NaN's bits open, but the ranks must agree even on those.
            if self._first_result is None:
                self._first_result = tensor.tobytes()
                return reference.agrees(tensor, self._expected)
            return tensor.tobytes() == self._first_result

        yield _invocation(self.name, arguments, is_right, is_mismatch=bool(self.dissenter))

    def _part(self, rank: int, count: int) -> slice:
        return slice(rank * count // self.ranks, (rank + 1) * count // self.ranks)

    @cached_property
    def _inputs(self) -> Array:
        values = self.ranks * self.count
        if self.dtype.kind in "iu":
            data = _noise(values * self.dtype.itemsize, self.salt).copy()
            return self._thinned(data.view(self.dtype).reshape(self.ranks, self.count))
        inputs = _noise(values, self.salt, normal=True).reshape(self.ranks, self.count)
        runs = range(self.count // _RUN_VALUES + 1)
        scales = [2.0 ** self.exponents[run % len(self.exponents)] for run in runs]
        with np.errstate(all="ignore"):
            inputs = inputs * np.array(scales, np.float32).repeat(_RUN_VALUES)[: self.count]
            scaled = self._thinned(inputs.astype(self.dtype, copy=False))
        for rank, element, value in self.non_finite:
            scaled[rank, element] = value
        return scaled

    def _thinned(self, inputs: Array) -> Array:
        if self.zeros:
            length, share = self.zeros
            rows = np.random.default_rng(self.salt).random((self.ranks, self.count // length + 1))
            is_zero = (rows < share).repeat(length, axis=1)[:, : self.count]
            # NumPy leaves open which of two zeros is the smaller.
            is_negative = self.salt % 2 and self.op in ("sum", "avg")
            inputs[is_zero] = -0.0 if is_negative else 0
        return inputs

    @cached_property
    def _residuals(self) -> Array:
        return np.nan_to_num(self._inputs[::-1] / 1000, posinf=0, neginf=0)

    @cached_property
    def _addends(self) -> Array:
        with np.errstate(all="ignore"):
            return self._inputs + self._residuals if self.has_residual else self._inputs

    @cached_property
    def _expected(self) -> Array:
        return reference.expected(self._addends, self.op, self.exact, self.lanes)

    @cached_property
    def _next_residuals(self) -> Array:
        return reference.residuals(self._addends, self.lanes)


@dataclass(kw_only=True)
class Movement(Call):
    """A broadcast, allgather, alltoall, gather or scatter."""

    length: int  # Of each part, or of the longest if they are uneven.
    is_even: bool
    dissenter: int | None  # A rank that takes every part to be a byte longer.

    def invocations(self, rank: int) -> Iterator[Invocation]:
        def part(source: int, target: int) -> Array:
            salt = self.salt * (1 + source * self.ranks + (0 if is_multicast else target)) >> 8
            length = self.length if self.is_even else salt % (self.length + 1)
            return _noise(length + (rank == self.dissenter), salt)

        name, root, everyone = self.name, self.root, range(self.ranks)
        is_multicast, has_one_source = name in _MULTICASTS, name in ("broadcast", "scatter")
        sources = (
            [root] if has_one_source else [] if name == "gather" and rank != root else everyone
        )
        wanted = [part(source, rank) for source in sources]
        out = [np.zeros_like(each) for each in wanted]
        arguments: dict[str, Any] = {"out": out[0] if has_one_source else out}
        if name == "broadcast":
            arguments = {"tensor": wanted[0] if rank == root else out[0]}
        elif name in ("allgather", "gather"):
            arguments["tensor"] = part(rank, root)
        else:
            arguments["tensor"] = [part(rank, target) for target in everyone]
        if self.is_even and not has_one_source:
            del arguments["out"]  # The library makes it.
        if not name.startswith("all"):
            arguments["root"] = root
        yield _invocation(name, arguments, _holds(wanted), self.dissenter is not None)


@dataclass(kw_only=True)
class Messages(Call):
    """Tagged messages from the root to one other rank."""

    target: int
    messages: tuple[tuple[int, int, int], ...]  # Tag, length, and the length that is expected.
    names_source: bool

    def invocations(self, rank: int) -> Iterator[Invocation]:
        numbered = list(enumerate(self.messages))
        if rank == self.target and all(length <= _EAGER_BYTES for _, length, _ in self.messages):
            numbered.sort(key=lambda item: item[1][0])  # Only messages with one tag keep order.
        for number, (tag, length, expected) in numbered:
            data = _noise(length, self.salt + number)
            if rank == self.root:
                arguments = {"tensor": data, "dest": self.target, "tag": tag}
                yield Invocation("send", arguments, _holds(data))
            elif rank == self.target:
                arguments = {"tensor": np.zeros(expected, np.uint8), "tag": tag}
                arguments["source"] = self.root if self.names_source else None
                invocation = _invocation("recv", arguments, _holds(data), expected != length)
                yield invocation._replace(sender=self.root)


@dataclass(kw_only=True)
class Barrier(Call):
    """No rank may leave it before all have entered."""

    _entered: set[int] = field(default_factory=set, repr=False)

    def invocations(self, rank: int) -> Iterator[Invocation]:
        self._entered.add(rank)
        yield Invocation("barrier", {}, lambda _: len(self._entered) == self.ranks)


@dataclass(kw_only=True)
class Grouping(Call):
    """A split or a subgroup. It makes the communicator of the calls that are `in_subgroup`."""

    members: tuple[int, ...]

    def invocations(self, rank: int) -> Iterator[Invocation]:
        if rank in self.members:
            place = self.members.index(rank), len(self.members)
            ways: dict[str, dict[str, Any]] = {
                "split": {"color": 1, "key": place[0]},
                "subgroup": {"ranks": self.members},
            }
            yield Invocation(self.name, ways[self.name], lambda new: (new.rank, new.size) == place)
        elif self.name == "split":
            yield Invocation("split", {"color": None}, lambda new: new is None)


@dataclass(kw_only=True)
class Product(Call):
    """An allgather_matmul or a matmul_reduce_scatter, of integers so that it is exact."""

    rows: int  # For each rank.
    pieces: int

    def invocations(self, rank: int) -> Iterator[Invocation]:
        shape = self.ranks, self.ranks, self.rows, _MATRIX_COLUMNS
        lefts = _integers(shape, self.salt, np.int32)  # By the rank that holds, then that gets.
        weights = _integers((self.ranks, _MATRIX_COLUMNS, _MATRIX_COLUMNS), ~self.salt, np.int32)
        arguments = {"weight": weights[rank], "pieces": self.pieces}
        if self.name == "allgather_matmul":
            arguments["shard"], wanted = lefts[rank, 0], lefts[:, 0] @ weights[rank]
        else:
            arguments["left"] = lefts[rank].reshape(-1, _MATRIX_COLUMNS)
            wanted = (lefts[:, rank] @ weights).sum(axis=0, dtype=np.int32)
        yield Invocation(self.name, arguments, _holds(wanted))


@dataclass(kw_only=True)
class Push(Call):
    """A parameter server on the root. Its invocations are methods of `ParameterServer`."""

    count: int
    rounds: int

    def invocations(self, rank: int) -> Iterator[Invocation]:
        def reply(sums: dict[str, Array]) -> dict[str, Array]:
            return {"product": sums["gradient"] * np.float32(sums["workers"])}

        if rank == self.root:
            yield Invocation("serve", {"function": reply}, lambda calls: calls == self.rounds)
            return
        for gradients in _integers((self.rounds, self.ranks, self.count), self.salt, np.float32):
            is_right = _holds((gradients.sum(axis=0) - gradients[self.root]) * (self.ranks - 1))
            tensors = {"gradient": gradients[rank], "workers": 1}
            yield Invocation("push", {"tensors": tensors}, is_right)
        yield Invocation("close", {}, lambda _: True)


def _invocation(
    name: str, arguments: dict[str, Any], is_right: Callable[[Any], bool], is_mismatch: bool
) -> Invocation:
    """After a mismatch, the right outcome is that no tensor has changed."""
    if not is_mismatch:
        return Invocation(name, arguments, is_right)
    before = _bytes_of(arguments)
    return Invocation(name, arguments, lambda _: _bytes_of(arguments) == before, is_mismatch=True)


def _holds(wanted: Array | list[Array]) -> Callable[[Any], bool]:
    return lambda result: _bytes_of(result) == _bytes_of(wanted)


def _bytes_of(value: object) -> bytes:
    """The contents of all the arrays in `value`, end to end."""
    if isinstance(value, list | dict):
        return b"".join(map(_bytes_of, value.values() if isinstance(value, dict) else value))
    return value.tobytes() if isinstance(value, np.ndarray) else b""


def _integers(shape: tuple[int, ...], salt: int, dtype: type[np.generic]) -> Array:
    """Values below 256, whose sums and products no algorithm rounds."""
    return _noise(int(np.prod(shape)), salt).astype(dtype).reshape(shape)


def _noise(count: int, salt: int, normal: bool = False) -> Array:
    """Random bytes or floats. Slicing a stock of them is much quicker than drawing."""
    stock = _stock(normal)
    if count >= len(stock):
        return np.resize(stock, count)
    start = salt % (len(stock) - count)
    return stock[start : start + count]


@cache
def _stock(normal: bool) -> Array:
    generator = np.random.default_rng(0)
    if normal:
        return generator.standard_normal(_NOISE_VALUES, np.float32)
    stock = generator.integers(256, size=4 * _NOISE_VALUES, dtype=np.uint8)
    stock.flags.writeable = False  # Calls send from it, and must not change it for later seeds.
    return stock
