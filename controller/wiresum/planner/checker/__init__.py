"""Replays a schedule on a graph, to check that it is possible and complete.

It shares no code with the solvers, so it repeats no fault of theirs. `demand` works out what each
collective asks for, `links` what each link can carry, and `replay` follows every chunk.
"""

from wiresum.planner.checker.links import InvalidPlanError, LinkTimes
from wiresum.planner.checker.replay import check_schedule

__all__ = ["InvalidPlanError", "LinkTimes", "check_schedule"]
