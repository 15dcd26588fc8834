"""Holds the calls of `shrink` in real time, until their roll call has an outcome."""

import asyncio
import math
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from wiresum import InputError
from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.core.shrinking import Answer, Outcome, RollCall
from wiresum.rpc import controller_pb2 as pb

_POLL_SECONDS = 0.05


class RollCalls:
    def __init__(
        self,
        plane: Plane,
        publish: Callable[[], None],
        on_outcome: Callable[[ManagedJob, Outcome], None],
    ) -> None:
        self._plane = plane
        self._publish = publish
        self._on_outcome = on_outcome
        self._open: WeakValueDictionary[ManagedJob, RollCall] = WeakValueDictionary()

    async def answer(self, job: ManagedJob, request: pb.ShrinkRequest) -> Outcome:
        if not 0 < request.timeout < math.inf:
            raise InputError(f"a timeout cannot be {request.timeout} seconds")
        rank, now = request.lease.rank, time.monotonic()
        roll_call = self._open[job] = self._open.get(job) or RollCall(self._plane, job)
        answer = roll_call.answers[rank] = Answer(
            request.completed,
            frozenset(request.absent),
            frozenset(request.late),
            now,
            now + request.timeout,
            job.members[rank].udp_port,
        )
        try:
            while not roll_call.outcome:
                if outcome := roll_call.decide(time.monotonic()):
                    self._on_outcome(job, outcome)
                else:
                    await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:
            if roll_call.answers.get(rank) is answer:
                del roll_call.answers[rank]
                if (outcome := roll_call.outcome) and rank in outcome.survivors:
                    self._abandon(outcome, rank)
            raise
        return roll_call.outcome

    def _abandon(self, outcome: Outcome, rank: int) -> None:
        """Marks a survivor as gone that died before it opened its stream in the new job."""
        assert outcome.successor is not None
        new_rank = outcome.survivors.index(rank)
        self._plane.disconnect(outcome.successor.epoch, new_rank, time.monotonic())
        self._publish()
