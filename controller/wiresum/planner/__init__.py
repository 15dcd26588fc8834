"""Plans collectives: which chunk crosses which link, and when."""

import threading
from collections.abc import Sequence

from wiresum import InputError
from wiresum.common.schedule import Schedule
from wiresum.planner.budget import Budget
from wiresum.planner.checker import InvalidPlanError, check_schedule
from wiresum.planner.graph import Edge, Graph, Node, fabric_graph
from wiresum.planner.jobs import Flow, Job, complete
from wiresum.planner.solvers.planning import Method, make_schedule
from wiresum.planner.solvers.timing import choose_timing

TIME_LIMIT = 60.0

__all__ = [
    "TIME_LIMIT",
    "Edge",
    "Flow",
    "Graph",
    "InvalidPlanError",
    "Job",
    "Method",
    "Node",
    "check_schedule",
    "fabric_graph",
    "plan",
]


def plan(
    graph: Graph,
    jobs: Sequence[Job],
    method: Method | None = None,
    *,
    chunks: int | None = None,
    epoch: float | None = None,
    time_limit: float = TIME_LIMIT,
    stop: threading.Event | None = None,
) -> Schedule:
    """The best checked plan found before `time_limit` seconds pass or `stop` is set.

    `chunks` is the number in the largest block, and `epoch` is in seconds. Raises InputError, or
    DeadlineError if no plan is complete shortly after the limit.
    """
    budget, method = Budget.of_seconds(time_limit, stop), method or Method()
    if not graph.edges:
        raise InputError("the topology has no links")
    jobs = [complete(job, graph) for job in jobs]
    timing = choose_timing(graph, jobs, chunks=chunks, epoch=epoch, divisible=method.solver == "lp")
    schedule = make_schedule(graph, jobs, timing, method, budget)
    check_schedule(graph, schedule)
    return schedule
