import random
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from support.graphs import DUMBBELL, MBIT, random_graph, star
from wiresum import InputError
from wiresum.common.schedule import dump_schedule, parse_schedule, read_schedule
from wiresum.controller.topology import load_topology
from wiresum.controller.topology.network import Network
from wiresum.planner import (
    Edge,
    Flow,
    Graph,
    Job,
    Method,
    Node,
    check_schedule,
    fabric_graph,
    plan,
)

SAMPLE = Path(__file__).parents[1] / "release/stored/schedule-v1.json"
COLLECTIVES = ["allgather", "alltoall", "broadcast", "scatter", "gather"]
COLLECTIVES += ["reduce_scatter", "allreduce"]


@pytest.mark.parametrize(
    ("collective", "mode", "epochs"),
    [
        # Four hosts, and a block takes one epoch on a link.
        ("allgather", "forward", 4),
        ("alltoall", "forward", 4),
        ("scatter", "forward", 4),
        ("gather", "forward", 4),
        ("reduce_scatter", "forward", 4),
        ("broadcast", "forward", 4),
        ("broadcast", "copy", 2),
        ("allreduce", "sum", 5),
    ],
)
def test_a_star_gets_its_known_optimum(collective, mode, epochs):
    size = 1000 if collective == "broadcast" else 4000
    schedule = plan(star(4, mode), [Job(collective, size)], chunks=1)
    assert schedule.epochs == epochs
    assert schedule.predicted_seconds == pytest.approx(epochs * 1e-3)


def test_only_a_switch_that_sums_halves_an_allreduce():
    job = Job("allreduce", 8 * 4000)
    epochs = {mode: plan(star(8, mode), [job], chunks=4).epochs for mode in ("forward", "sum")}
    assert epochs["sum"] == 8 * 4 + 1
    assert epochs["forward"] >= 2 * 7 * 4


def test_a_slow_host_sends_its_terms_while_it_receives_sums():
    graph = star(4, "forward")
    slow = graph.hosts[1]
    edges = [
        replace(e, rate=e.rate / 4) if slow in (e.source, e.target) else e for e in graph.edges
    ]
    graph = Graph(graph.nodes, tuple(edges))
    schedule = plan(graph, [Job("allreduce", 4 * 8000)], chunks=8)
    check_schedule(graph, schedule)
    # One after the other, they would take 1.5 times the bound.
    assert schedule.epochs < 1.25 * schedule.lower_bound_epochs


@pytest.mark.parametrize("seed", range(40))
def test_random_jobs_on_random_graphs_pass_the_checker(seed):
    chance = random.Random(seed)
    graph = random_graph(seed, chance.randint(3, 5), seed % 4, buffers=(None, 0, 1000))
    jobs = [
        Job(chance.choice(COLLECTIVES), 3000, tuple(chance.sample(graph.hosts, 3)), weight=weight)
        for weight in (1, 3)[: 1 + seed % 2]
    ]
    schedule = plan(graph, jobs, chunks=1, time_limit=10)
    check_schedule(graph, schedule)
    assert 0 < schedule.lower_bound_epochs <= schedule.epochs


@pytest.mark.parametrize("heavy", [0, 1])
def test_the_heavier_job_goes_first(heavy):
    jobs = [
        Job("demands", demands=(Flow(source, ("h3",), 4000),), weight=5 if number == heavy else 1)
        for number, source in enumerate(["h1", "h2"])
    ]
    schedule = plan(star(3, "forward"), jobs, chunks=4)
    assert (schedule.jobs[heavy].epochs, schedule.jobs[1 - heavy].epochs) == (5, 9)


@pytest.mark.parametrize("solver", ["search", "milp", "rolling"])
def test_a_relay_without_room_makes_the_source_wait(solver):
    nodes = (Node("a"), Node("relay", buffer=0), Node("b"))
    graph = Graph(nodes, (Edge("a", "relay", 8 * MBIT), Edge("relay", "b", 2 * MBIT)))
    job = Job("broadcast", 3000, ("a", "b"))
    schedule = plan(graph, [job], Method(solver, cold=True), chunks=3)
    assert [t.epoch for t in schedule.transfers if t.path[0] == "a"] == [0, 4, 8]


def test_a_chunk_crosses_a_slow_uplink_once(tmp_path):
    (tmp_path / "fabric.yaml").write_text(DUMBBELL)
    topology = load_topology(tmp_path / "fabric.yaml")
    schedule = plan(fabric_graph(topology), [Job("allgather", 4 * 10**6)], chunks=2)
    assert sum(len(t.path) == 4 for t in schedule.transfers) == len(schedule.chunks)
    assert 1.6 < schedule.predicted_seconds < 1.6 * 1.15


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_fabric_plan_keeps_to_the_fabrics_routes(collective):
    topology, hosts = load_topology("fattree:4"), ("h9", "h1", "h4")
    schedule = plan(fabric_graph(topology, rate=MBIT), [Job(collective, 999, hosts)])
    network = Network(topology)
    for transfer in schedule.transfers:
        _, *switches, target = transfer.path
        steps = [network.next_hop(s, topology.host_by_name[target])[1] for s in switches[:-1]]
        assert steps == switches[1:]


@pytest.mark.parametrize("solver", ["search", "milp", "rolling"])
def test_a_stop_gives_the_first_plan(solver):
    stop = threading.Event()
    stop.set()
    schedule = plan(star(5, "forward"), [Job("allreduce", 5000)], Method(solver), stop=stop)
    assert (schedule.solver, len(schedule.transfers)) == ("search", 2 * 4 * 5)


ONE_WAY = Graph((Node("a"), Node("b")), (Edge("a", "b", MBIT),))


@pytest.mark.parametrize(
    ("graph", "job", "options", "cause"),
    [
        (ONE_WAY, Job("allgather", 10), {}, "a is unreachable from b"),
        (ONE_WAY, Job("reduce_scatter", 10), {}, "a is unreachable from b"),
        (None, Job("gather", 10, ("h1", "h22")), {}, "unknown host 'h22'; did you mean 'h2'"),
        (None, Job("gather", 10, ("h1", "s")), {}, "s is a switch"),
        (None, Job("gather", 10, ("h1", "h1")), {}, "h1 is named twice"),
        (None, Job("gather", 10, ("h1",)), {}, "at least two hosts"),
        (None, Job("gather", 10, root="h9"), {}, "root 'h9' is not one of its hosts"),
        (None, Job("allgather", 0), {}, "size must be positive"),
        (None, Job("allgather", 4000), {"method": Method(horizon=3)}, "3 epochs is too short.* 4"),
        (None, Job("allgather", 10), {"method": Method("lp")}, "needs copies"),
        (None, Job("allgather", 10**9), {"epoch": 1e-9}, "epoch of 1e-09 s is too short"),
        (None, Job("allgather", 10**12), {"chunks": 10**10}, "search would need about .* GB"),
        (
            None,
            Job("allgather", 4000),
            {"epoch": 2e-9, "method": Method("milp", cold=True)},
            "MILP, with .* sends, would need about .* GB",
        ),
    ],
)
def test_bad_input_names_its_cause(graph, job, options, cause):
    with pytest.raises(InputError, match=cause):
        plan(graph or star(4, "forward"), [job], **options)


def test_a_version_1_file_still_opens():
    schedule = read_schedule(SAMPLE)
    check_schedule(star(3, "forward"), schedule)
    assert (schedule.jobs[0].collective, len(schedule.transfers)) == ("allreduce", 12)
    assert parse_schedule(dump_schedule(schedule)) == schedule


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "format version 2"),
        ("wiresum-schedule", "other", "not a schedule"),
        ('"epoch": 0,', '"epoch": "soon",', r"transfers\.\d+\.epoch"),
        ("]\n}", "", "not valid JSON"),
    ],
)
def test_a_damaged_file_is_refused(old, new, cause):
    with pytest.raises(InputError, match=cause):
        parse_schedule(SAMPLE.read_text().replace(old, new))


def test_a_plan_for_another_topology_is_refused():
    graph = star(3, "forward")
    check_schedule(replace(graph, edges=graph.edges[::-1]), read_schedule(SAMPLE))
    with pytest.raises(InputError, match="another topology"):
        check_schedule(star(3, "forward", rate=9 * MBIT), read_schedule(SAMPLE))


@pytest.mark.parametrize("timing", [{"epoch": float("inf")}, {"epoch": 1e40}, {"chunks": 10**400}])
def test_absurd_timing_is_bad_input(timing):
    with pytest.raises(InputError, match=next(iter(timing))):
        plan(star(2, "forward"), [Job("allgather", 1000)], **timing)


def test_cold_changes_nothing_for_the_search():
    graph, chance = star(3, "forward"), random.Random(1)
    for _ in range(12):
        jobs = [
            Job(
                chance.choice(["allgather", "gather", "broadcast"]),
                chance.choice([3000, 6000, 9000]),
                tuple(chance.sample(graph.hosts, chance.choice([2, 3]))),
                weight=chance.choice([1, 2, 3]),
                name=f"job{number}",
            )
            for number in range(3)
        ]
        warm, cold = (plan(graph, jobs, Method(cold=cold), chunks=1) for cold in (False, True))
        assert cold.jobs == warm.jobs
