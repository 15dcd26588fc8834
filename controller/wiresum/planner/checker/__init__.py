"""Replays a schedule on a graph. It shares no code with the solvers, so it repeats no fault of
theirs: it works out link times, and what each collective asks for, by itself."""

from wiresum.planner.checker.links import InvalidPlanError, LinkTimes
from wiresum.planner.checker.replay import check_schedule

__all__ = ["InvalidPlanError", "LinkTimes", "check_schedule"]
