"""Fits a plan to a call. A rank offers it in the handshake, and it runs if all offer the same."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wiresum._calls.encoding import lane_bits
from wiresum._calls.signature import NO_DETAIL, digest
from wiresum._calls.steps import Collective, Offer, Transfer
from wiresum._engine import ALL_PEERS, INLINE_BYTES
from wiresum._plans.plan_steps import LANE_BYTES, Steps, movement_steps, sum_steps
from wiresum.common.elements import TYPES, Array
from wiresum.common.schedule import ROOTED, SUMS
from wiresum.rpc import controller_pb2 as pb

_MOVEMENTS = ("allgather", "alltoall", *ROOTED)
_STEPS_KEPT = 64


class Need(NamedTuple):
    """What a plan is asked for. The size is as in `wiresum plan --size`."""

    collective: str
    root: int
    size: int


Finder = Callable[[Need], tuple[str, pb.Plan] | None]
"""Gives the algorithm to take and this rank's part of a plan, or None to do as usual."""


class Fitter:
    def __init__(self, rank: int, size: int, find: Finder) -> None:
        self._rank = rank
        self._size = size
        self._find = find
        self._steps: OrderedDict[int, Steps] = OrderedDict()

    def offer(self, call: Collective) -> Offer | None:
        if call.signature.kind in SUMS:
            return self._offer_sum(call)
        return self._offer_movement(call) if call.signature.kind in _MOVEMENTS else None

    def _offer_sum(self, call: Collective) -> Offer | None:
        signature, reduction = call.signature, call.reduction
        is_uneven = signature.kind == "reduce_scatter" and signature.detail != NO_DETAIL
        if is_uneven or reduction.source.size <= INLINE_BYTES or lane_bits(call, self._size) != 32:
            return None
        elements = reduction.source.size // TYPES[reduction.type_code].dtype.itemsize
        algorithm, plan = self._find(Need(signature.kind, 0, LANE_BYTES * elements)) or ("", None)
        if plan is None or algorithm != "plan":
            return Offer(ring=True) if algorithm == "ring" else None
        offer = self._fit(plan, elements, [], lambda: sum_steps(plan.hops, elements, self._size))
        return offer._replace(sums=True)

    def _offer_movement(self, call: Collective) -> Offer | None:
        kind, root, rank, size = call.signature.kind, call.signature.root, self._rank, self._size
        sources = {self._block(kind, rank, peer): data for peer, data in call.sends}
        targets = {self._block(kind, peer, rank): data for peer, data in call.receives}
        # A rank that only passes a block on could not know a length that differs from its own.
        lengths = {data.size for data in (*sources.values(), *targets.values())}
        if len(lengths) != 1 or not self._has_every_part(kind, root, call.sends, call.receives):
            return None
        (length,) = lengths
        need = Need(kind, root, length if kind == "broadcast" else length * size)
        algorithm, plan = (self._find(need) if need.size > INLINE_BYTES else None) or ("", None)
        if plan is None or algorithm != "plan":
            return None
        blocks = sorted(sources), sorted(targets)
        buffers = [*map(sources.__getitem__, blocks[0]), *map(targets.__getitem__, blocks[1])]
        return self._fit(plan, length, buffers, lambda: movement_steps(plan.hops, length, *blocks))

    def _block(self, kind: str, source: int, target: int) -> int:
        """As a schedule's chunks number it."""
        if kind == "alltoall":
            return source * self._size + target
        return 0 if kind == "broadcast" else target if kind == "scatter" else source

    def _has_every_part(
        self, kind: str, root: int, sends: Sequence[Transfer], receives: Sequence[Transfer]
    ) -> bool:
        others = self._size - 1
        sent = sum(others if peer == ALL_PEERS else 1 for peer, _ in sends)
        if kind in ("allgather", "alltoall"):
            return sent == len(receives) == others
        return sent + len(receives) == (others if self._rank == root else 1)

    def _fit(
        self, plan: pb.Plan, length: int, buffers: list[Array], make: Callable[[], Steps]
    ) -> Offer:
        name = int.from_bytes(digest((plan.digest, length), 8)) or 1
        steps = self._steps.pop(name) if name in self._steps else make()
        self._steps[name] = steps
        if len(self._steps) > _STEPS_KEPT:
            self._steps.popitem(last=False)
        scratch = np.empty(steps.scratch_bytes, np.uint8)
        return Offer(name, (steps.table, steps.length, [scratch, *buffers]))
