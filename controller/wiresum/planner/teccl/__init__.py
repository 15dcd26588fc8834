"""Plans for the input files of TE-CCL, a published planner, so that the two can be compared.

`settings` reads such a file, which names one of the `topologies`. `solve` plans in TE-CCL's time
model. `writing` gives the result in TE-CCL's output format, and `reading` checks a file of that
format.
"""

import threading
import time
from dataclasses import replace
from typing import Any

from wiresum import InputError
from wiresum.common.schedule import Schedule
from wiresum.planner.budget import Budget
from wiresum.planner.checker import check_schedule
from wiresum.planner.jobs import Job, complete
from wiresum.planner.solvers.planning import Method, make_schedule
from wiresum.planner.teccl.reading import check_output
from wiresum.planner.teccl.settings import Settings, read_settings
from wiresum.planner.teccl.writing import describe

__all__ = ["Settings", "check_output", "read_settings", "solve"]


def solve(
    settings: Settings,
    method: Method,
    time_limit: float | None = None,
    stop: threading.Event | None = None,
) -> tuple[Schedule, dict[str, Any]]:
    """A checked plan, and the same in TE-CCL's output format."""
    started = time.monotonic()
    if settings.timing.divisible and method.solver in ("milp", "rolling"):
        raise InputError(
            f"TE-CCL's AllToAll divides chunks, which the solver {method.solver} cannot: "
            "use the solver search or lp"
        )
    if not settings.timing.divisible and method.solver == "lp":
        raise InputError(
            "an AllGather needs copies, which the LP cannot make: "
            "use the solver search, milp or rolling"
        )
    graph = settings.graph
    budget = Budget.of_seconds(settings.time_limit if time_limit is None else time_limit, stop)
    job = complete(Job(settings.collective, settings.size), graph)
    method = replace(method, horizon=settings.horizon)
    schedule = make_schedule(graph, [job], settings.timing, method, budget)
    check_schedule(graph, schedule)
    return schedule, describe(settings, schedule) | {"Solver_Time": time.monotonic() - started}
