"""Draws a job's calls at random. A new collective gets a weight and a case here."""

import math
import random
from collections.abc import Mapping
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from wiresum.sansio import INLINE_BYTES
from wiresum.testbed.simulator.campaign import calls

T = TypeVar("T")

# Each choice with its weight. Small cases are the most frequent, since they are the quickest.
_REDUCTIONS = {"allreduce": 24, "reduce": 3, "reduce_scatter": 4}
_MOVEMENTS = {"broadcast": 7, "allgather": 4, "alltoall": 3, "gather": 2, "scatter": 2}
_PRODUCTS = {"allgather_matmul": 1, "matmul_reduce_scatter": 1}
_CALLS = {**_REDUCTIONS, **_MOVEMENTS, **_PRODUCTS, "send": 12, "barrier": 2, "push": 1}
_TYPES: dict[type, int] = {
    np.float32: 10,
    np.int32: 4,
    **dict.fromkeys((ml_dtypes.bfloat16, np.float16, np.float64, np.int64, np.uint8), 1),
}
_OPERATORS = {"sum": 14, "avg": 3, "min": 1, "max": 1, "prod": 1}
_MESSAGE_BYTES = {(0, 0): 1, (1, 3000): 8, (3000, 40_000): 4, (135_000, 200_000): 2}
_SURVEYED_CHUNKS = {(16, 80): 30, (500, 1000): 1}  # One chunk of a survey describes 469.
_MOST_SURVEYED_VALUES = 2 << 20  # Over all ranks.
_TAGS = (0, 1, 2**63 - 1)
_MOST_RANKS_IN_8_BITS = 16


class Dice(random.Random):
    """A seeded source of a scenario's choices."""

    def pick(self, weights: Mapping[T, float]) -> T:
        """One of the keys, each as likely as its weight says."""
        return self.choices(list(weights), list(weights.values()))[0]

    def happens(self, probability: float) -> bool:
        """True with that probability."""
        return self.random() < probability

    def spread(self, least: float, most: float) -> float:
        """A number between the two, with every order of magnitude as likely."""
        return least * math.pow(most / least, self.random())


def draw_calls(dice: Dice, ranks: int, window_values: int, members: int) -> list[calls.Call]:
    """A sum of over four windows, with up to four other calls around it.

    If `members` is not 0, the job also forms a subgroup of so many ranks and makes calls in that.
    """
    drawn = [_call(dice, ranks, window_values) for _ in range(dice.randint(0, 4))]
    long = _reduction(dice, _basics(dice, _REDUCTIONS, ranks), window_values, is_long=True)
    drawn.insert(dice.randint(0, min(1, len(drawn))), long)
    if members:
        basics, first = (
            _basics(dice, {"split": 1, "subgroup": 1}, ranks),
            dice.randrange(len(drawn)),
        )
        chosen = tuple(dice.sample(range(ranks), members))
        drawn.insert(first, calls.Grouping(**basics, members=chosen))
        for _ in range(dice.randint(1, 3)):
            call = _call(dice, members, window_values, in_subgroup=True)
            drawn.insert(dice.randint(first + 1, len(drawn)), call)
    return drawn


def leave_lanes_to_job(dice: Dice, drawn: list[calls.Call]) -> None:
    """In a job with `lanes=16`, most reductions give none, whether or not they can take it."""
    for call in drawn:
        if isinstance(call, calls.Reduction) and dice.happens(0.8):
            call.inherits_lanes = True
            call.lanes = 16 if _can_be_narrow(call.dtype, call.op, call.exact) else 32


def narrow_to_eight_bits(dice: Dice, drawn: list[calls.Call]) -> None:
    """Some reductions that can take `lanes=8` ask for it, and grow to fill as many packets."""
    for call in drawn:
        if (
            isinstance(call, calls.Reduction)
            and _can_be_narrow(call.dtype, call.op, call.exact)
            and call.ranks <= _MOST_RANKS_IN_8_BITS
            and not call.dissenter
            and dice.happens(0.1)
        ):
            growth = call.lanes // 8
            call.lanes, call.inherits_lanes, call.count = 8, False, call.count * growth
            call.non_finite = tuple((rank, at * growth, x) for rank, at, x in call.non_finite)
            is_rounded = (
                call.dtype == np.float32 and 4 * call.count > INLINE_BYTES and call.ranks > 1
            )
            call.has_residual = call.name == "allreduce" and is_rounded and dice.happens(0.7)


def call_for_surveys(dice: Dice, drawn: list[calls.Call], chunk_values: int) -> None:
    """Some reductions get rows of zeros. Those and some scatters grow enough to have a survey."""
    for call in drawn:
        if not isinstance(call, calls.Reduction) or call.dissenter:
            continue
        values = chunk_values * 32 // call.lanes
        if dice.happens(0.12):
            call.zeros = round(dice.spread(0.3, 8) * values), 1 - dice.spread(0.01, 1) / call.ranks
        elif call.name != "reduce_scatter" or dice.happens(0.5):
            continue
        chunks = dice.randint(*dice.pick(_SURVEYED_CHUNKS))
        if call.ranks * chunks * values <= _MOST_SURVEYED_VALUES:
            call.count = max(call.count, chunks * values + dice.randrange(values))


def _can_be_narrow(dtype: np.dtype[np.generic], op: str, exact: bool) -> bool:
    return op in ("sum", "avg") and dtype.kind not in "iu" and dtype.itemsize <= 4 and not exact


def _basics(
    dice: Dice, names: Mapping[str, float], ranks: int, in_subgroup: bool = False
) -> dict[str, Any]:
    """The fields that every `Call` has."""
    return {
        "name": dice.pick(names),
        "ranks": ranks,
        "root": dice.randrange(ranks),
        "salt": dice.getrandbits(32),
        "in_subgroup": in_subgroup,
        "ring_voter": dice.randrange(ranks) if dice.happens(0.2) else None,
    }


def _call(dice: Dice, ranks: int, window_values: int, in_subgroup: bool = False) -> calls.Call:
    basics = _basics(dice, _CALLS if ranks > 1 else _REDUCTIONS | _MOVEMENTS, ranks, in_subgroup)
    name = basics["name"]
    if name in _REDUCTIONS:
        return _reduction(dice, basics, window_values, is_long=False)
    if name in _MOVEMENTS:
        shares = ranks if name.startswith("all") else 1 + ranks // 4
        return calls.Movement(
            **basics,
            length=_length(dice) // shares,
            is_even=dice.happens(0.6),
            dissenter=dice.randrange(ranks) if ranks > 1 and dice.happens(0.06) else None,
        )
    if name in _PRODUCTS:
        return calls.Product(**basics, rows=dice.randint(1, 40), pieces=dice.randint(1, 3))
    if name == "push":
        return calls.Push(**basics, count=dice.randint(1, 2000), rounds=dice.randint(1, 2))
    if name == "send":
        return _messages(dice, basics)
    assert name == "barrier", f"{name} has a weight but no branch"
    return calls.Barrier(**basics)


def _length(dice: Dice) -> int:
    return dice.randint(*dice.pick(_MESSAGE_BYTES))


def _messages(dice: Dice, basics: dict[str, Any]) -> calls.Messages:
    names_source, messages = dice.happens(0.7), []
    for _ in range(dice.pick({1: 3, 2: 1, 3: 1})):
        # A receive from any rank needs a tag of its own, or it could take another call's message.
        tag, length = dice.choice(_TAGS) if names_source else 2 + basics["salt"], _length(dice)
        expected = dice.randint(0, 2 * length) if dice.happens(0.05) else length
        messages.append((tag, length, expected))
    target = (basics["root"] + dice.randrange(1, basics["ranks"])) % basics["ranks"]
    return calls.Messages(
        **basics, target=target, messages=tuple(messages), names_source=names_source
    )


def _reduction(
    dice: Dice, basics: dict[str, Any], window_values: int, is_long: bool
) -> calls.Reduction:
    ranks, op, exact = basics["ranks"], dice.pick(_OPERATORS), dice.happens(0.07)
    dtype: np.dtype = np.dtype(dice.pick(_TYPES))
    if is_long:  # Switches must be able to add it.
        dtype = dtype if dtype.itemsize in (2, 4) else np.dtype(np.float32)
        op = "avg" if op == "avg" else "sum"
    is_scaled = op in ("sum", "avg") and dtype.kind not in "iu"
    narrow = _can_be_narrow(dtype, op, exact) and dice.happens(0.12)
    window_values *= 1 + narrow
    if is_long:
        count = dice.randint(4 * window_values, 5 * window_values)
    else:
        count = dice.randint(0, dice.choice((2, 70, 400, 2 * window_values)))
    if basics["name"] == "reduce_scatter" and dice.happens(0.7):
        count += -count % ranks
    lowest, highest = (-24, 12) if dtype == np.float16 else (-40, 40)
    if dice.happens(0.1) and dtype != np.float16:
        lowest, highest = -149, 126
    specials = dice.randint(1, 3) if is_scaled and count and dice.happens(0.15) else 0
    other_count = dice.choice((0, count + 1, 3 * window_values))
    disagrees = not is_long and ranks > 1 and other_count != count and dice.happens(0.08)
    is_rounded = narrow and dtype == np.float32 and 4 * count > INLINE_BYTES and ranks > 1
    has_residual = basics["name"] == "allreduce" and is_rounded and not disagrees
    return calls.Reduction(
        **basics,
        count=count,
        dtype=dtype,
        op=op,
        exact=exact,
        lanes=16 if narrow else 32,
        has_residual=has_residual and dice.happens(0.5),
        as_list=dice.happens(0.08),
        exponents=tuple(dice.randint(lowest, highest) * is_scaled for _ in range(5)),
        non_finite=tuple(
            (dice.randrange(ranks), dice.randrange(count), value)
            for value in dice.sample((math.inf, -math.inf, math.nan), specials)
        ),
        dissenter=(dice.randrange(ranks), other_count) if disagrees else None,
    )
