"""Plans collectives: which chunk crosses which link, and when.

    graph = fabric_graph(load_topology("leafspine:1,2,4"), rate=10**9)
    schedule = plan(graph, [Job("allgather", 16_000_000)])
    print(schedule.predicted_seconds, schedule.gap)

A `Graph` has hosts, switches and one-way links with rates and delays. A `Job` is a collective or a
list of flows. Its data falls into blocks, such as one rank's share, which are cut into chunks of
one size. Time is cut into epochs. A schedule says which path each chunk takes in which epoch, and
gives a lower bound beside its finish time.

    graph, jobs, files   what to plan, and the files that describe it
    solvers              find a schedule, within a `budget` of time and memory
    checker              replays a schedule, and shares no code with the solvers
    msccl, timeline      write a schedule as MSCCL's XML, or draw it
    teccl                TE-CCL's input and output formats
"""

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
    """Plans the jobs together, for the least sum of each one's weight times its finish time.

    It returns the best schedule that `method` finds before `time_limit` seconds pass or `stop` is
    set, once the checker has passed it. `chunks` is the number in the largest block, and `epoch` is
    the step of time in seconds. By default both are chosen to suit the graph.

    Raises InputError for an impossible request, and DeadlineError if no schedule is complete
    shortly after the limit.
    """
    budget, method = Budget.of_seconds(time_limit, stop), method or Method()
    if not graph.edges:
        raise InputError("the topology has no links")
    jobs = [complete(job, graph) for job in jobs]
    timing = choose_timing(graph, jobs, chunks=chunks, epoch=epoch, divisible=method.solver == "lp")
    schedule = make_schedule(graph, jobs, timing, method, budget)
    check_schedule(graph, schedule)
    return schedule
