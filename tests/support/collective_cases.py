"""Random calls of every collective, with NumPy's answers, for real and for simulated ranks."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support.sums import FLOATS, HALVES, INTEGERS, assert_within_bound, fold, random_inputs

NUMBERS = [np.dtype(bool), *INTEGERS, *FLOATS, np.dtype(np.complex64), np.dtype(np.complex128)]
RARITIES = [np.dtype(each) for each in ("U3", "M8[s]", "i1,f8", ml_dtypes.float8_e4m3fn)]
REDUCTIONS = [
    (dtype, op)
    for dtype in NUMBERS
    for op in ("sum", "avg", "min", "max", "prod")
    if (dtype.kind, op) != ("b", "avg") and (dtype.kind != "c" or op in ("sum", "avg"))
]
# Empty, within a handshake, a few packets, and more than a message sends unasked.
_SCALES = [0, 8, 300, 6000, 6000, 30_000, 200_000]


class Case(NamedTuple):
    start: Callable  # Takes a communicator, and returns a list of Work.
    check: Callable  # Takes the rank and what each Work returned.


class Dice:
    def __init__(self, seed, size, dtype, op="sum"):
        self.generator = np.random.default_rng(seed)
        self.size, self.dtype, self.op = size, dtype, op
        self.root = self.below(size)
        self.is_uneven = bool(self.below(2))
        self._most = _SCALES[self.below(len(_SCALES))] // dtype.itemsize
        self._even = self.below(self._most + 1)

    def below(self, limit):
        return int(self.generator.integers(limit))

    def lengths(self):
        if not self.is_uneven:
            return [self._even] * self.size
        return [self.below(self._most + 1) * bool(self.below(4)) for _ in range(self.size)]

    def bits(self, length):
        return np.frombuffer(self.generator.bytes(length * self.dtype.itemsize), self.dtype)

    def numbers(self, length):
        if self.dtype.kind != "c":
            return random_inputs(self.size, length, self.dtype, self.below(2**32))
        real = np.empty(0, self.dtype).real.dtype
        pairs = random_inputs(self.size, 2 * length, real, self.below(2**32))
        return [values.view(self.dtype) for values in pairs]

    def room(self, lengths):
        """A list for uneven parts, and otherwise one array."""
        if self.is_uneven:
            return [np.zeros(length, self.dtype) for length in lengths]
        return np.zeros(sum(lengths), self.dtype)

    def whole(self, parts):
        return parts if self.is_uneven else np.frombuffer(raw(parts), self.dtype)


def raw(value):
    return b"".join(map(raw, value)) if isinstance(value, list) else value.tobytes()


def cut(array, lengths):
    return np.split(array, np.cumsum(lengths)[:-1])


def assert_reduced(result, inputs, op, kept=slice(None)):
    if inputs[0].dtype.kind == "c":
        result, *inputs = (each.view(each.real.dtype) for each in (result, *inputs))
        kept = slice(kept.start and 2 * kept.start, kept.stop and 2 * kept.stop)
    expected = fold(inputs, op)
    is_rounded = expected.dtype in (*HALVES, np.float32) and op in ("sum", "avg")
    if is_rounded and expected.nbytes > 256:
        assert_within_bound(result, inputs, op, kept=kept)
    else:
        assert np.array_equal(result, expected[kept])


def allreduce(dice):
    lengths = dice.lengths()[: 3 if dice.is_uneven else 1]
    inputs, results = dice.numbers(sum(lengths)), set()

    def check(rank, result):
        results.add(raw(result))
        assert len(results) == 1
        assert_reduced(np.concatenate(result), inputs, dice.op)

    def start(comm):
        return [comm.iallreduce(cut(inputs[comm.rank].copy(), lengths), dice.op)]

    return Case(start, check)


def reduce(dice):
    inputs = dice.numbers(dice.lengths()[0])

    def check(rank, result):
        if rank == dice.root:
            assert_reduced(result, inputs, dice.op)
        else:
            assert np.array_equal(result, inputs[rank])

    return Case(lambda comm: [comm.ireduce(inputs[comm.rank].copy(), dice.root, dice.op)], check)


def reduce_scatter(dice):
    lengths = [length // dice.size for length in dice.lengths()]
    inputs = dice.numbers(sum(lengths))

    def start(comm):
        own = inputs[comm.rank]
        return [comm.ireduce_scatter(cut(own, lengths) if dice.is_uneven else own, op=dice.op)]

    def check(rank, result):
        assert_reduced(
            result, inputs, dice.op, slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))
        )

    return Case(start, check)


def _moving(start, expected):
    def check(rank, *results):
        assert [None if each is None else raw(each) for each in results] == [
            None if each is None else raw(each) for each in expected(rank)
        ]

    return Case(start, check)


def broadcast(dice):
    lengths = dice.lengths()[:2]
    parts = [dice.bits(length) for length in lengths]

    def start(comm):
        tensor = dice.whole(parts) if comm.rank == dice.root else dice.room(lengths)
        return [comm.ibroadcast(tensor, dice.root)]

    return _moving(start, lambda rank: [parts])


def allgather(dice):
    lengths = dice.lengths()
    parts = [dice.bits(length) for length in lengths]
    return _moving(
        lambda comm: [comm.iallgather(parts[comm.rank], dice.room(lengths))], lambda rank: [parts]
    )


def alltoall(dice):
    lengths = np.array([dice.lengths() for _ in range(dice.size)])
    parts = [[dice.bits(length) for length in row] for row in lengths]

    def start(comm):
        rank = comm.rank
        if rank % 2:
            return [comm.ialltoall(dice.whole(parts[rank]), dice.room(lengths[:, rank]))]
        whole = np.frombuffer(raw(parts[rank]), dice.dtype)
        return [comm.ialltoall(whole, splits=lengths[rank], out_splits=lengths[:, rank])]

    return _moving(start, lambda rank: [[row[rank] for row in parts]])


def gather(dice):
    lengths = dice.lengths()
    parts = [dice.bits(length) for length in lengths]
    return _moving(
        lambda comm: [comm.igather(parts[comm.rank], dice.room(lengths), dice.root)],
        lambda rank: [parts if rank == dice.root else None],
    )


def scatter(dice):
    parts = [dice.bits(length) for length in dice.lengths()]

    def start(comm):
        whole = dice.whole(parts) if comm.rank == dice.root else None
        return [comm.iscatter(whole, np.zeros(len(parts[comm.rank]), dice.dtype), dice.root)]

    return _moving(start, lambda rank: [parts[rank]])


def sendrecv(dice):
    """Each rank sends the next one two messages with one tag."""
    messages = [[dice.bits(length) for length in dice.lengths()[:2]] for _ in range(dice.size)]
    tag, is_named = dice.below(2), dice.below(2)

    def start(comm):
        rank, size = comm.rank, comm.size
        if size == 1:
            return []
        sources = [(rank - 1) % size if is_named else None, (rank - 1) % size]
        rooms = [np.zeros(len(each), dice.dtype) for each in messages[rank - 1]]
        receives = [comm.irecv(*each, tag) for each in zip(rooms, sources, strict=True)]
        return receives + [comm.isend(each, (rank + 1) % size, tag) for each in messages[rank]]

    return _moving(start, lambda rank: messages[rank - 1] + messages[rank] if dice.size > 1 else [])


REDUCING = [allreduce, reduce, reduce_scatter]
MOVING = [broadcast, allgather, alltoall, gather, scatter, sendrecv]


def every_case(collective, size, seed):
    """One for each type, and for each operator that the type has."""
    kinds = REDUCTIONS if collective in REDUCING else [(each,) for each in NUMBERS + RARITIES]
    return [collective(Dice((seed, size, index), size, *kind)) for index, kind in enumerate(kinds)]


def random_case(size, seed):
    dice = Dice(seed, size, np.dtype(np.uint8))
    collective = (REDUCING + MOVING)[dice.below(len(REDUCING + MOVING))]
    kind = REDUCTIONS[dice.below(len(REDUCTIONS))] if dice.below(2) else (np.dtype("f4"), "sum")
    return collective(Dice(dice.below(2**32), size, *kind))
