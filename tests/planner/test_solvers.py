import itertools
import math

import pytest

from support.graphs import random_graph, star
from wiresum import InputError
from wiresum.planner import Job, Method, plan


def fewest_epochs(graph, chunks):
    """Tries every choice of sends in every epoch, for chunks of 1,000 bytes and epochs of 1 ms."""
    modes = {node.name: node.mode for node in graph.nodes}
    wanted = {(n, target) for n, chunk in enumerate(chunks) for target in chunk.targets}
    sending = [8e6 / edge.rate for edge in graph.edges]
    held = frozenset((n, chunk.origins[0]) for n, chunk in enumerate(chunks))
    states = {(held, (), (0,) * len(sending))}
    for epoch in range(100):
        following = set()
        for held, flying, busy in states:
            landed = [(n, node) for due, n, node in flying if due == epoch]
            held |= {(n, node) for n, node in landed if not modes[node]}
            if wanted <= held:
                return epoch
            options = []
            for edge, time, until in zip(graph.edges, sending, busy, strict=True):
                here = [n for n, node in [*held, *landed] if node == edge.source]
                useful = [n for n in sorted(set(here)) if (n, edge.target) not in held]
                counts = range(1 + (until <= epoch) * max(1, int(1 / time)))
                options.append(
                    [c for k in counts for c in itertools.combinations_with_replacement(useful, k)]
                )
            for choice in itertools.product(*options):
                sends = [(e, t, n) for e, t, c in zip(graph.edges, sending, choice) for n in c]  # noqa: B905
                plain = [(n, e.source) for e, _, n in sends if modes[e.source] == "forward"]
                if any(plain.count(item) > landed.count(item) for item in plain):
                    continue
                flights = [flight for flight in flying if flight[0] > epoch] + [
                    (epoch + math.ceil(max(1, t) + e.delay * 1000), n, e.target)
                    for e, t, n in sends
                ]
                taken = tuple(
                    epoch + math.ceil(time) if picked else max(until, epoch + 1)
                    for picked, time, until in zip(choice, sending, busy, strict=True)
                )
                following.add((held, tuple(sorted(flights)), taken))
        states = following
    raise AssertionError("no plan in 100 epochs")


# An allgather through a switch has too many states to try them all.
@pytest.mark.parametrize("seed", [seed for seed in range(24) if seed % 6 != 3])
def test_the_milp_equals_exhaustive_search(seed):
    graph = random_graph(seed, 3, seed % 2, extra=0.15)
    collective, size, chunks = [
        ("allgather", 3000, 1),
        ("broadcast", 2000, 2),
        ("gather", 3000, 1),
    ][seed % 3]
    jobs = [Job(collective, size)]
    cold, warm = (
        plan(graph, jobs, Method("milp", cold), chunks=chunks, epoch=1e-3) for cold in (True, False)
    )
    assert cold.solver == "milp"
    assert cold.epochs == cold.lower_bound_epochs == fewest_epochs(graph, cold.chunks)
    assert warm.epochs == warm.lower_bound_epochs == cold.epochs


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("solver", "collective"),
    [("lp", "alltoall"), ("rolling", "allgather"), ("rolling", "allreduce"), ("milp", "allreduce")],
)
def test_each_solver_plans_alone(solver, collective, seed):
    graph = random_graph(seed, 4, seed % 3, buffers=(None, 0))
    jobs = [Job(collective, 3000, graph.hosts[:3])]
    schedule = plan(graph, jobs, Method(solver, cold=True), chunks=1, epoch=1e-3)
    assert schedule.solver == solver
    assert solver != "lp" or schedule.gap == 0


def test_the_milp_weighs_jobs():
    jobs = [Job("gather", 2000, ("h3", host), weight=w) for host, w in (("h1", 1), ("h2", 9))]
    schedule = plan(star(3, "forward"), jobs, Method("milp", cold=True), chunks=1)
    assert [job.epochs for job in schedule.jobs] == [3, 2]


def test_the_milp_proves_a_horizon_too_short():
    method = Method("milp", cold=True, horizon=3)
    with pytest.raises(InputError, match="no plan can take fewer than 4"):
        plan(star(4, "forward"), [Job("broadcast", 1000)], method, chunks=1)
