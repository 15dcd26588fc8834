"""Plans collectives: which chunk crosses which link, and when."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from wiresum import InputError
from wiresum._schedule import Collective, Schedule
from wiresum.controller.topology import Topology
from wiresum.planner.budget import Budget
from wiresum.planner.checker import InvalidPlanError, check_schedule
from wiresum.planner.graph import Edge, Graph, Node, fabric_graph
from wiresum.planner.jobs import Flow, Job, choose_timing, complete
from wiresum.planner.planning import Method, make_schedule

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
    "plan_for_fabric",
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
    budget, method = Budget.lasting(time_limit, stop), method or Method()
    if not graph.edges:
        raise InputError("the topology has no links")
    jobs = [complete(job, graph) for job in jobs]
    timing = choose_timing(graph, jobs, chunks=chunks, epoch=epoch, divisible=method.solver == "lp")
    schedule = make_schedule(graph, jobs, timing, method, budget)
    check_schedule(graph, schedule)
    return schedule


def plan_for_fabric(
    topology: Topology,
    hosts: Sequence[str],
    collective: Collective,
    size: int,
    *,
    root: str | None = None,
    rate: int | None = None,
    chunks: int | None = None,
    time_limit: float = 0.5,
) -> Schedule:
    """A plan whose transfers all go from one of `hosts` to another, on the fabric's own routes.

    `hosts` are distinct and in rank order, and `rate` is for links that have none. The plan's
    fingerprint is that of `fabric_graph(topology, rate=rate)`. It takes up to twice `time_limit`.
    """
    whole = fabric_graph(topology, rate=rate)
    # Other hosts run none of the job's workers, so they cannot relay.
    idle = set(whole.hosts) - set(hosts)
    graph = replace(
        whole,
        nodes=tuple(node for node in whole.nodes if node.name not in idle),
        edges=tuple(edge for edge in whole.edges if not {edge.source, edge.target} & idle),
    )
    job = Job(collective, size, tuple(hosts), root)
    schedule = plan(graph, [job], chunks=chunks, time_limit=time_limit)
    return replace(schedule, topology=whole.fingerprint)
