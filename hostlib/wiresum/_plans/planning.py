"""A rank's plans: it asks the controller for each once, and keeps the answers."""

import contextlib
import math
from dataclasses import dataclass

import grpc

from wiresum._job.membership import Membership
from wiresum._job.settings import Settings
from wiresum._plans.offers import Need
from wiresum.common.algorithm import choose, lacks_slots
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import error_of
from wiresum.rpc.limits import PLANNING_SECONDS

# Below this a call is mostly round trips, of which a plan has more.
_LEAST_BYTES_TO_PLAN = 64 << 10
_RETRY_SECONDS = 30.0
_ANSWER_SECONDS = 3 * PLANNING_SECONDS


def _size_class(size: int) -> int:
    """The next power of four. A plan suits any size, and one for a similar size suits it well."""
    return 1 << 2 * math.ceil((max(size, _LEAST_BYTES_TO_PLAN) - 1).bit_length() / 2)


def _asks(settings: Settings, membership: Membership) -> bool:
    """Whether the rank wants the controller to make plans."""
    return settings.algorithm == "plan" or bool(settings.links) or membership.unequal_links


@dataclass
class _Entry:
    plan: pb.Plan | None = None
    question: "grpc.Future[pb.PlanList] | None" = None
    connection: int = -1  # The one on which it was last asked for.
    retry_at: float = math.inf


class PlanBook:
    """Without an answer a call takes its usual algorithm, so a job outlives its controller."""

    def __init__(self, settings: Settings, membership: Membership) -> None:
        """Waits for the controller to check the job's files, if it has any."""
        self._settings = settings
        self._membership = membership
        self._forced = settings.algorithm == "plan"
        self._asks = _asks(settings, membership)
        self._entries: dict[Need, _Entry] = {}
        self._given: dict[tuple[str, int], pb.Plan] = {}
        if settings.links or settings.plan:
            request = pb.PlanRequest(links=settings.links, schedule=settings.plan)
            try:
                answer = membership.ask_for_plans(request, settings.timeout).result()
            except grpc.RpcError as failure:
                raise error_of(failure, settings.controller) from None
            self._given = {(plan.collective, plan.root): plan for plan in answer.plans}

    @staticmethod
    def may_plan(settings: Settings) -> bool:
        return settings.size > 1 and settings.algorithm in ("auto", "plan")

    @classmethod
    def is_needed(cls, settings: Settings, membership: Membership) -> bool:
        return cls.may_plan(settings) and (bool(settings.plan) or _asks(settings, membership))

    def find(self, need: Need) -> tuple[str, pb.Plan] | None:
        """The algorithm to take, and the plan with its rivals' times."""
        if given := self._given.get((need.collective, need.root)):
            return "plan", given
        if not self._asks or (need.size < _LEAST_BYTES_TO_PLAN and not self._forced):
            return None
        need = need._replace(size=_size_class(need.size))
        entry = self._entries.setdefault(need, _Entry())
        is_stale = entry.connection != self._membership.connections
        if entry.question is None and (is_stale or self._membership.now() >= entry.retry_at):
            self._ask(need, entry)
        self._listen(entry)
        if entry.plan is None:
            return None
        is_short = lacks_slots(self._membership.slots, self._membership.routed)
        return choose(entry.plan.seconds, is_short, self._forced), entry.plan

    def _ask(self, need: Need, entry: _Entry) -> None:
        request = pb.PlanRequest(
            collective=need.collective,
            root=need.root,
            size=need.size,
            forced=self._forced,
            links=self._settings.links,
        )
        entry.connection, entry.retry_at = self._membership.connections, math.inf
        entry.question = self._membership.ask_for_plans(request, _ANSWER_SECONDS)
        if self._forced and entry.plan is None:
            # The other ranks may have their answers, and be waiting in the call.
            with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                entry.question.exception(self._settings.timeout / 2)

    def _listen(self, entry: _Entry) -> None:
        if entry.question is None or not entry.question.done():
            return
        question, entry.question = entry.question, None
        try:
            (entry.plan,) = question.result().plans
        except (grpc.RpcError, grpc.FutureCancelledError):
            entry.retry_at = self._membership.now() + _RETRY_SECONDS
