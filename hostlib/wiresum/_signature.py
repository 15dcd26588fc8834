"""What ranks must agree on to run a collective, and how a disagreement is told."""

import struct
from collections import defaultdict
from typing import NamedTuple

from wiresum._errors import MismatchError
from wiresum._failures import name_ranks
from wiresum._tensors import OPERATORS, TYPES

# A kind travels as its position plus one, so that zeros can mean "unknown".
_KINDS = ("barrier", "allreduce")
_LAYOUT = struct.Struct("<BBB?4xQ")


class Signature(NamedTuple):
    kind: str
    type_code: int = 0
    op_code: int = 0
    exact: bool = False
    length: int = 0

    def pack(self) -> bytes:
        return _LAYOUT.pack(_KINDS.index(self.kind) + 1, *self[1:])

    def __str__(self) -> str:
        if self.kind == "barrier":
            return "barrier()"
        tensor = f"{self.length} x {TYPES[self.type_code].dtype}"
        exact = ", exact=True" if self.exact else ""
        return f"{self.kind}({tensor}, op={OPERATORS[self.op_code]}{exact})"


def mismatch_error(number: int, signatures: bytes) -> MismatchError:
    """Says which ranks gave what, from each rank's packed signature."""
    callers: dict[str, list[int]] = defaultdict(list)
    for rank, fields in enumerate(_LAYOUT.iter_unpack(signatures)):
        callers[_describe(*fields)].append(rank)
    calls = "; ".join(f"{name_ranks(ranks)} called {call}" for call, ranks in callers.items())
    return MismatchError(f"the ranks disagree on collective {number}: {calls}")


def _describe(kind: int, type_code: int, op_code: int, exact: bool, length: int) -> str:
    if 0 < kind <= len(_KINDS) and type_code < len(TYPES) and op_code < len(OPERATORS):
        return str(Signature(_KINDS[kind - 1], type_code, op_code, exact, length))
    return "something else"
