"""Gives a call's steps to an engine, real or simulated, and judges how they ended."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wiresum._calls.encoding import lane_bits
from wiresum._calls.recipes import Recipe
from wiresum._calls.signature import disagreement, mismatch_error
from wiresum._calls.steps import COLLECTIVE_CHANNEL, Call, Collective, Message, Offer
from wiresum._calls.tensors import View
from wiresum._engine import ALL_PEERS, Engine, Operation
from wiresum._errors import ClosedError, MismatchError, PeerError
from wiresum.common.elements import TYPES, Array
from wiresum.common.failures import Outcome, failure_error, name_ranks

_NO_OFFER = Offer()
_HALVES = frozenset(each.engine_code for each in TYPES if each.name in ("float16", "bfloat16"))

Wait = Callable[[Sequence[Operation], float], bool]
"""A membership's `wait`, which is the only place where a call blocks."""


class Posting:
    """One call in the engine's hands. Dropping it before it has ended aborts the engine.

    It holds few objects, since Python's collector visits those of every pending call.
    """

    __slots__ = ("_poster", "_steps", "_writes", "is_collective", "number", "operations")

    def __init__(
        self,
        poster: "Poster",
        steps: Collective | Message,
        operations: Sequence[Operation],
        writes: Sequence[View],
        number: int = 0,
    ) -> None:
        self.operations = tuple(operations)
        self.number = number  # Collectives count from 1.
        self.is_collective = number > 0
        self._poster = poster
        self._steps = steps
        self._writes = writes

    def wait(self, timeout: float, awaited: bool = True) -> bool:
        """A message has a deadline only while it is `awaited`. A collective always has one."""
        if not self.is_collective and awaited and timeout > 0:
            (message,) = self.operations
            message.set_awaited(True)
            try:
                return self._poster.wait(self.operations, timeout)
            finally:
                message.set_awaited(False)
        return self._poster.wait(self.operations, timeout)

    def set_timeout(self, seconds: float) -> None:
        self.operations[0].set_timeout(seconds)

    def peer(self) -> int:
        return self.operations[0].peer()

    def finish(self) -> None:
        """Once every operation has ended, raises the call's error or completes its tensors."""
        if isinstance(self._steps, Collective):
            self._poster.judge_collective(self._steps, self.number, self.operations)
        else:
            self._poster.judge_message(self._steps, *self.operations)
        for view in self._writes:
            view.write_back()


class Poster:
    """Numbers one rank's collectives and messages.

    `votes_ring` gets a reduction's bytes. `votes_raw` says whether 16-bit floats skip the lanes.
    With `scatters`, a part's sum may go to its keeper alone.
    """

    def __init__(
        self,
        engine: Engine,
        rank: int,
        size: int,
        votes_ring: Callable[[int], bool],
        votes_raw: Callable[[], bool],
        scatters: bool,
        wait: Wait,
    ) -> None:
        self._engine = engine
        self._rank = rank
        self._size = size
        self._votes_ring = votes_ring
        self._votes_raw = votes_raw
        self._scatters = scatters
        self.offers: Callable[[Collective], Offer | None] | None = None
        self.wait = wait
        self.collectives = 0
        self._posted = 0  # Counts pieces too.
        self._first_failed: int | None = None
        self._sent: Counter[tuple[int, int]] = Counter()
        self._taken: dict[int, Array] = defaultdict(lambda: np.zeros(size, np.uint64))

    @property
    def completed(self) -> int:
        """Once all have been finished, the collectives before the first that failed."""
        return self.collectives if self._first_failed is None else self._first_failed - 1

    def note_failed(self, number: int) -> None:
        self._first_failed = min(number, self._first_failed or number)

    def post(self, call: Call[Any], is_piece: bool = False) -> Posting:
        """A piece carries part of the latest collective's data, and shares its number."""
        steps = call.steps()
        try:
            if isinstance(steps, Collective):
                return self._post_collective(steps, call.writes, is_piece)
            return self._post_message(steps, call.writes)
        except BaseException:
            # Half a call would leave this rank out of step with the others.
            self._engine.abort()
            raise

    def post_recipe(self, recipe: Recipe, array: Array) -> Operation | None:
        """Posts nothing if the call might take the ring or a plan. Those are for `post`."""
        if self.offers or self._votes_ring(array.nbytes):
            return None
        signature, type_code, op_code, bits, _ = recipe
        raw = type_code in _HALVES and self._votes_raw()
        operation = self._engine.reduce(
            signature, array, array, type_code, op_code, lane_bits=bits, raw=raw
        )
        self.collectives += 1
        self._posted += 1
        return operation

    def _post_collective(
        self, steps: Collective, writes: Sequence[View], is_piece: bool
    ) -> Posting:
        engine = self._engine
        signature, reduction, sends, receives, _, explain_imbalance = steps
        source, target, type_code, op_code, first_kept, residual, part_ends = reduction
        offer = (self.offers and not signature.in_pieces and self.offers(steps)) or _NO_OFFER
        handshake = engine.reduce(
            signature.pack(),
            source,
            target,
            type=type_code,
            op=op_code,
            lane_bits=lane_bits(steps, self._size),
            first_kept=first_kept,
            part_ends=part_ends if self._scatters else None,
            residual=residual,
            must_cancel=explain_imbalance is not None,
            ring=offer.ring or self._votes_ring(source.size),
            raw=type_code in _HALVES and self._votes_raw(),
            offer=offer.name,
            plan_sums=offer.sums,
        )
        self.collectives += not is_piece
        self._posted += 1
        key = COLLECTIVE_CHANNEL, self._posted
        operations = [handshake]
        for peer, data in receives:
            operations.append(engine.expect(peer, key, data, handshake))
        for peer, data in sends:
            operations.append(engine.send(peer, key, data, handshake))
        if offer.plan:
            operations.append(engine.follow(*offer.plan, handshake))
        return Posting(self, steps, operations, writes, self.collectives)

    def judge_collective(
        self, steps: Collective, number: int, operations: Sequence[Operation]
    ) -> None:
        for index, operation in enumerate(operations):
            outcome, signatures, length_sent = operation.result()
            if outcome == Outcome.MISMATCH and index == 0:
                raise mismatch_error(number, signatures)
            if outcome == Outcome.MISMATCH:
                length = steps.receives[index - 1].data.size
                raise disagreement(number, _wrong_length(operation, length_sent, length))
            if outcome != Outcome.DONE:
                self.note_failed(number)
                call = f"collective {number}, {steps.signature},"
                raise failure_error(
                    self._engine.failure(), self._rank, call, self._engine.socket_error()
                )
            if steps.explain_imbalance and index == 0 and steps.reduction.target.any():
                raise disagreement(number, f"in {steps.signature}, {steps.explain_imbalance()}")
        for source, target in steps.copies:
            target[:] = source

    def _post_message(self, message: Message, writes: Sequence[View]) -> Posting:
        is_send, tag, (peer, data) = message
        if is_send:
            operation = self._engine.send(peer, (tag, self._sent[peer, tag]), data)
            self._sent[peer, tag] += 1
        else:
            operation = self._engine.match(peer, tag, self._taken[tag], data)
        return Posting(self, message, [operation], writes)

    def judge_message(self, message: Message, operation: Operation) -> None:
        is_send, tag, (peer, data) = message
        outcome, _, length_sent = operation.result()
        if outcome == Outcome.DONE:
            return
        partner = "any rank" if peer == ALL_PEERS else f"rank {peer}"
        call = f"{'send to' if is_send else 'recv from'} {partner} with tag {tag}"
        if outcome == Outcome.MISMATCH:
            raise MismatchError(f"{call}: {_wrong_length(operation, length_sent, data.size)}")
        if outcome == Outcome.NO_SENDER:
            others = [rank for rank in range(self._size) if rank != self._rank]
            senders = name_ranks(others) if peer == ALL_PEERS else partner
            raise PeerError(f"{call} failed: {senders} closed its communicator first")
        if outcome == Outcome.WITHDRAWN:
            raise ClosedError(f"{call} failed: the communicator was closed first")
        raise failure_error(self._engine.failure(), self._rank, call, self._engine.socket_error())


def _wrong_length(receive: Operation, sent: int, expected: int) -> str:
    return f"rank {receive.peer()} sent {sent} bytes where {expected} were expected"
