import ast
from dataclasses import replace
from pathlib import Path

import pytest

from support.graphs import MBIT, star
from wiresum.common.schedule import Chunk, PlannedJob, Schedule, TimeModel, Transfer
from wiresum.planner import Edge, Graph, InvalidPlanError, Job, Node, check_schedule, checker, plan


def schedule_of(graph, origins, targets, transfers, epochs, parts=1):
    job = PlannedJob("job", "demands", graph.hosts, 1000, None, 1.0, epochs, 1)
    chunks = tuple(Chunk(0, 0, part, parts, origins, targets) for part in range(parts))
    model = TimeModel(1e-3, 1000)
    return Schedule(graph.fingerprint, "", model, epochs, 1, (job,), chunks, tuple(transfers))


def send(path, epoch, *after, add=False, chunk=0):
    return Transfer(chunk, tuple(path.split()), epoch, after, add)


COPY = [send("h1 s", 0), send("s h2", 1, 0), send("s h3", 1, 0)]
RELAY = [send("h1 s h2", 0), send("h2 s h3", 2, 0)]
SUM = [send("h1 s", 0, add=True), send("h2 s", 0, add=True), send("s h3", 1, 0, 1, add=True)]
CHAIN = [send("h1 s h2", 0, add=True), send("h2 s h3", 2, 0, add=True)]


def check(mode, transfers, epochs):
    graph, sums = star(3, mode), transfers[0].add
    ends = (graph.hosts, ("h3",)) if sums else (("h1",), ("h2", "h3"))
    check_schedule(graph, schedule_of(graph, *ends, transfers, epochs))


@pytest.mark.parametrize(
    ("mode", "transfers", "epochs"),
    [("copy", COPY, 2), ("forward", RELAY, 4), ("sum", SUM, 2), ("forward", CHAIN, 4)],
)
def test_a_right_plan_passes_only_with_its_true_length(mode, transfers, epochs):
    check(mode, transfers, epochs)
    with pytest.raises(InvalidPlanError, match=f"claims {epochs - 1} epochs, but takes {epochs}"):
        check(mode, transfers, epochs - 1)


@pytest.mark.parametrize(
    ("mode", "transfers", "fault"),
    [
        ("forward", COPY, "cannot copy"),
        ("copy", SUM, "cannot sum"),
        ("sum", [*COPY[:2], send("s h3", 2, 0)], "cannot store"),
        ("copy", COPY[:2], "h3 never gets all of chunk 0"),
        ("copy", [send("h1 h2", 0)], "no link leads from h1 to h2"),
        ("copy", [send("h1 s h2 s h3", 0)], "passes through the host h2"),
        ("copy", [RELAY[0], send("h1 s h3", 0)], "from h1 to s is over capacity in epoch 0"),
        ("copy", [RELAY[0], send("h2 s h3", 1, 0)], "leaves before its data arrives"),
        ("copy", [RELAY[0], send("h2 s h3", 2)], "h2 does not have the chunk"),
        ("copy", [RELAY[0], send("h2 s h3", 2, 1)], "not before it"),
        ("copy", [RELAY[0], send("h3 s h2", 2, 0)], "does not bring its data"),
        ("copy", [RELAY[0], replace(RELAY[1], span=(0, 0.5))], "cannot be divided"),
        ("copy", [CHAIN[0], send("h2 s h3", 2, add=True)], "does not wait for every part"),
        ("copy", [*CHAIN, send("h1 s h3", 4, add=True)], "contribution of h1 is summed twice"),
        ("copy", [CHAIN[0], send("h2 s h3", 2, 0, 0, add=True)], "h1 to chunk 0 is summed twice"),
        ("sum", [*SUM, send("s h3", 2, 0, add=True)], "h1 to chunk 0 is summed twice at h3"),
        ("copy", [send("h1 s h3", 0, add=True)], "never gets the contribution of h2"),
        ("copy", [CHAIN[0], send("h2 s h3", 2, 0)], "h2 does not have the whole sum"),
    ],
)
def test_each_broken_rule_is_named(mode, transfers, fault):
    with pytest.raises(InvalidPlanError, match=fault):
        check(mode, transfers, 4)


@pytest.mark.parametrize(("buffer", "second", "fault"), [(999, 5, "overflows"), (1000, 4, "capac")])
def test_buffers_and_slow_links_are_enforced(buffer, second, fault):
    nodes = (Node("a"), Node("r", buffer=buffer), Node("b"))
    graph = Graph(nodes, (Edge("a", "r", 8 * MBIT), Edge("r", "b", 2 * MBIT)))
    transfers = [send("a r", 0), send("a r", 1, chunk=1), send("r b", 1, 0)]
    transfers.append(send("r b", second, 1, chunk=1))
    with pytest.raises(InvalidPlanError, match=fault):
        check_schedule(graph, schedule_of(graph, ("a",), ("b",), transfers, second + 4, parts=2))


def test_a_plan_cannot_leave_out_what_its_collective_asks():
    graph = star(3, "copy")
    schedule = plan(graph, [Job("allgather", 3000)])
    first, *others = schedule.chunks
    with pytest.raises(InvalidPlanError, match="wrong origins or targets"):
        check_schedule(graph, replace(schedule, chunks=(replace(first, targets=()), *others)))
    with pytest.raises(InvalidPlanError, match="lacks a chunk"):
        check_schedule(graph, replace(schedule, chunks=schedule.chunks[:-1]))
    with pytest.raises(InvalidPlanError, match="larger than its chunks"):
        check_schedule(graph, replace(schedule, model=TimeModel(1e-3, 500)))


def test_the_checker_imports_no_solver():
    imported = {
        node.module
        for path in Path(checker.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("wiresum.planner")
    }
    assert {name.split(".")[2] for name in imported} == {"checker", "graph"}
