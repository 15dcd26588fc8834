"""What ranks must agree on to run a collective, and the error that says how they disagree."""

import hashlib
import struct
from collections import defaultdict
from typing import NamedTuple

from wiresum._errors import MismatchError
from wiresum.common.elements import OPERATORS, TYPES
from wiresum.common.failures import name_ranks

# Every collective, with the arguments that error messages show for it. A kind travels as its
# position plus one, with zero for "unknown", so a new one goes at the end.
_KINDS = {
    "barrier": (),
    "allreduce": ("length", "type", "op"),
    "reduce": ("length", "type", "root", "op"),
    "reduce_scatter": ("length", "type", "op"),
    "broadcast": ("length", "type", "root"),
    "allgather": ("length", "type"),
    "alltoall": ("type",),
    "gather": ("type", "root"),
    "scatter": ("type", "root"),
    "split": (),
}
_CODES = {kind: code for code, kind in enumerate(_KINDS, 1)}
_LAYOUT = struct.Struct("<BBBH3sQ")  # The operator shares the third byte with the flags.
_LANES_FLAGS = {32: 0, 16: 2, 8: 8}
NO_DETAIL = bytes(3)


class Signature(NamedTuple):
    """A call's arguments, apart from its data. The handshake compares the ranks' packed forms."""

    kind: str
    type_code: int = 0
    op_code: int = 0
    exact: bool = False
    length: int = 0
    lanes: int = 32  # The width that applies, from the call or from its job.
    root: int = 0
    detail: bytes = NO_DETAIL  # A digest of what has no field: parts' lengths, or a rare type.
    in_pieces: bool = False  # The data follows in further calls, as it comes off a device.

    def pack(self) -> bytes:
        kind, type_code, op_code, exact, length, lanes, root, detail, in_pieces = self
        flags = exact | _LANES_FLAGS[lanes] | in_pieces << 2 | op_code << 4
        return _LAYOUT.pack(_CODES[kind], type_code, flags, root, detail, length)

    def __str__(self) -> str:
        if not (shown := _KINDS[self.kind]):
            return f"{self.kind}()"
        element = TYPES[self.type_code].name if self.type_code < len(TYPES) else "another type"
        words = [f"{self.length} x {element}" if "length" in shown else element]
        words += [f"layout {self.detail.hex()}"] * (self.detail != NO_DETAIL)
        words += [f"root={self.root}"] * ("root" in shown)
        words += [f"op={OPERATORS[self.op_code]}"] * ("op" in shown)
        words += ["exact=True"] * self.exact + [f"lanes={self.lanes}"] * (self.lanes != 32)
        words += ["on a device"] * self.in_pieces
        return f"{self.kind}({', '.join(words)})"


def digest(facts: object, length: int = len(NO_DETAIL)) -> bytes:
    """A hash that is the same on every rank, if `facts` holds only strings and Python ints."""
    return hashlib.blake2b(repr(facts).encode(), digest_size=length).digest()


def disagreement(number: int, reason: str) -> MismatchError:
    return MismatchError(f"the ranks disagree on collective {number}: {reason}")


def mismatch_error(number: int, signatures: bytes) -> MismatchError:
    """Says which ranks gave what, from each rank's packed signature."""
    callers: dict[str, list[int]] = defaultdict(list)
    for rank, fields in enumerate(_LAYOUT.iter_unpack(signatures)):
        callers[_describe(*fields)].append(rank)
    calls = "; ".join(f"{name_ranks(ranks)} called {call}" for call, ranks in callers.items())
    if ", layout " in calls:
        calls += " (a layout stands for the lengths and types of the parts)"
    if len({call.replace(", lanes=16", "") for call in callers}) < len(callers):
        calls += " (lanes comes from the call, or else from init or WIRESUM_LANES)"
    return disagreement(number, calls)


def describe_call(packed: bytes) -> str:
    return _describe(*_LAYOUT.unpack(packed))


def _describe(kind: int, type_code: int, flags: int, root: int, detail: bytes, length: int) -> str:
    op_code = flags >> 4
    if not (0 < kind <= len(_KINDS) and op_code < len(OPERATORS)):
        return "something else"
    lanes = next((bits for bits, flag in _LANES_FLAGS.items() if flags & flag), 32)
    fields = type_code, op_code, bool(flags & 1), length, lanes, root, detail, bool(flags & 4)
    return str(Signature(list(_KINDS)[kind - 1], *fields))
