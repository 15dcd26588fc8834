"""What one rank posts for one call, as plain data. `posting` gives it to an engine."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from wiresum._calls.signature import Signature
from wiresum._calls.tensors import View
from wiresum.common.elements import Array

T = TypeVar("T")

# The engine matches a message by its channel and its number in that channel. The channels below
# this one are the tags of `send`, this one is for collectives, and those above it are for plans.
COLLECTIVE_CHANNEL = 1 << 63


class Reduction(NamedTuple):
    """Arrays here and below are flat bytes. The codes are those of native/codec/types.h."""

    source: Array
    target: Array  # Receives the result from element `first_kept` on, as far as it has room.
    type_code: int
    op_code: int
    first_kept: int = 0
    residual: Array | None = None
    part_ends: Array | None = None  # If each rank keeps a part: where they end, as uint64.


class Transfer(NamedTuple):
    peer: int  # ALL_PEERS is every other rank in a send, and any in a tagged receive.
    data: Array


class Copy(NamedTuple):
    source: Array
    target: Array


class Collective(NamedTuple):
    """Exactly one reduction, so that ranks that disagree still keep step for the next call.

    The reduction's handshake compares the signatures. The transfers, at most one from any rank to
    any other, start only after that, and the copies are made last.
    """

    signature: Signature
    reduction: Reduction
    sends: Sequence[Transfer] = ()
    receives: Sequence[Transfer] = ()
    copies: Sequence[Copy] = ()
    # If set, the reduction's result must be all zeros, and this says what any other one means.
    explain_imbalance: Callable[[], str] | None = None


class Offer(NamedTuple):
    """Another way to run a collective: round the ring, or by a plan if all ranks name the same."""

    name: int = 0
    plan: tuple[Array, int, list[Array]] | None = None  # The arguments of `Engine.follow`.
    ring: bool = False
    sums: bool = False  # The plan sums the tensor, so the reduction only agrees on its exponents.


class Message(NamedTuple):
    """One end of a message between two ranks."""

    is_send: bool
    tag: int
    transfer: Transfer


class Call(NamedTuple, Generic[T]):
    """A call whose arguments have been checked. No tensor is read until `steps` is called."""

    value: T
    reads: Sequence[View]
    writes: Sequence[View]
    steps: Callable[[], Collective | Message]
    signature: Signature | None = None  # None for a message.
    # Describes the rest of a collective, once this call has ended well. Later ones queue meanwhile.
    sequel: "Callable[[], Call[Any]] | None" = None
