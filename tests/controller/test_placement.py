"""Where jobs go, when they are striped, and when they move."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.planes import admit, all_entries, finish
from wiresum import InputError
from wiresum.controller.core.placer import REST_SECONDS
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.preview import preview
from wiresum.controller.core.snapshots import save_job
from wiresum.controller.placement import search
from wiresum.controller.placement.growth import Growth
from wiresum.controller.placement.trees import Forest
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Faults, Simulation

OPTIMUM = Path(__file__).parents[2] / "benchmarks/placement_optimum.py"
MBIT = 10**6
FOUR = ["h1", "h2", "h3", "h4"]


def fabric(spec="leafspine:2,2,2", rates=(100,), **switches):
    """Hosts have 100 Mbit/s, and the links take turns at `rates`."""
    topology = load_topology(spec)
    return replace(
        topology,
        hosts=tuple(replace(host, rate=100 * MBIT) for host in topology.hosts),
        links=tuple(
            replace(link, rate=rates[n % len(rates)] * MBIT)
            for n, link in enumerate(topology.links)
        ),
        switches=tuple(replace(s, **switches.get(s.name, {})) for s in topology.switches),
    )


def parallel_cables():
    topology = fabric("leafspine:1,2,2", (50,))
    twins = [replace(k, a_port=k.a_port + 9, b_port=k.b_port + 9) for k in topology.links]
    return replace(topology, links=(*topology.links, *twins))


def shares(job):
    forest = job.layout.forest
    return sorted(map(forest.share, range(len(forest.trees))))


@pytest.mark.parametrize(
    ("topology", "terms", "expected"),
    [
        (fabric(), {}, [1]),
        (fabric(rates=(50,)), {}, [0.5, 0.5]),
        (fabric(rates=(50,)), {"window": 1}, [1]),
        (fabric(rates=(25, 75)), {}, [0.25, 0.75]),
        (fabric(rates=(25, 100)), {}, [1]),
        (fabric("leafspine:4,2,2", (50,)), {}, [0.5, 0.5]),
        (fabric("leafspine:3,2,2", (30,)), {}, [2 / 8, 3 / 8, 3 / 8]),
        (fabric(leaf1={"aggregate": False}), {}, [0.5, 0.5]),
        (parallel_cables(), {}, [0.5, 0.5]),
    ],
)
def test_a_job_gets_only_the_trees_that_speed_it_up(topology, terms, expected):
    plane = ControlPlane(topology, wall_clock=0)
    empty = all_entries(plane)
    job = admit(plane, FOUR, **terms)
    assert shares(job) == expected
    successor = ControlPlane(topology, wall_clock=0)
    successor.restore_job(save_job(job, plane.profile.name, 0), now=0, wall_clock=0)
    assert all_entries(successor) == all_entries(plane)
    finish(plane, job)
    assert all_entries(plane) == empty


@pytest.mark.parametrize("stripes", [(), (0, 1, 0), (0, 0), (0, 2)])
def test_stored_stripes_must_match_their_trees(stripes):
    trees = admit(ControlPlane(fabric(rates=(50,)), wall_clock=0), FOUR).layout.forest.trees
    with pytest.raises(ValueError, match="do not match"):
        Forest(trees, stripes)


def test_the_root_is_the_spine_with_more_memory():
    plane = ControlPlane(fabric(spine1={"slots": 8}), wall_clock=0)
    assert admit(plane, FOUR).layout.forest.roots == ["spine2"]


def test_a_striped_job_leaves_a_dead_spine_and_returns():
    plane = ControlPlane(fabric(rates=(50,)), wall_clock=0)
    job = admit(plane, FOUR)
    plane.set_faults({plane.topology.links[0]: "dead"})
    plane.tick(1)
    assert job.layout.forest.roots == ["spine2"]
    plane.set_faults({})
    assert shares(job) == [0.5, 0.5]


def test_jobs_spread_into_the_room_that_others_leave_and_then_stay():
    plane = ControlPlane(fabric("leafspine:2,2,4"), wall_clock=0)
    jobs = [admit(plane, [f"h{n}", f"h{n + 4}"], window=1) for n in range(1, 5)]
    assert [job.layout.root for job in jobs] == ["spine1", "spine2"] * 2
    plane.tick(0)
    assert [job.layout.root for job in jobs] == ["spine1", "spine2"] * 2
    finish(plane, jobs[1])
    finish(plane, jobs[3])
    plane.tick(2)
    assert {job.layout.root for job in plane.jobs.values()} == {"spine1", "spine2"}
    settled = all_entries(plane)
    for now in range(4, int(3 * REST_SECONDS), 2):
        plane.tick(now)
        assert all_entries(plane) == settled


def across_racks(plane, jobs):
    return [admit(plane, [f"h{n}", f"h{n + jobs}"]) for n in range(1, jobs + 1)]


def are_apart(jobs):
    uplinks = [end for job in jobs for end in job.layout.forest.uplinks]
    return len(set(uplinks)) == len(uplinks)


def tick_for_long(plane, start=0):
    for seconds in range(0, int(3 * REST_SECONDS), 2):
        plane.tick(start + seconds)


@pytest.mark.parametrize(
    "topology",
    [
        fabric("leafspine:4,2,4"),
        fabric("leafspine:4,2,4", (1000,)),
        fabric("leafspine:8,2,4", (50,)),
        fabric("leafspine:4,2,4", (1000,), spine1={"slots": 4096}, spine2={"slots": 64}),
        load_topology("leafspine:4,2,4"),
    ],
    ids=["equal rates", "fast uplinks", "slow uplinks", "unequal memory", "no rates"],
)
def test_jobs_get_uplinks_of_their_own_where_there_are_enough(topology):
    assert are_apart(across_racks(ControlPlane(topology, wall_clock=0), 4))


@pytest.mark.parametrize(("spines", "rate"), [(2, 100), (2, 400), (4, 50)])
def test_jobs_part_when_others_leave_room_and_then_stay(spines, rate):
    plane = ControlPlane(fabric(f"leafspine:{spines},2,4", (rate,)), wall_clock=0)
    jobs = across_racks(plane, 4)
    for leaving in jobs[1::2]:
        finish(plane, leaving)
    assert not are_apart(jobs[::2])
    tick_for_long(plane)
    assert are_apart(jobs[::2])
    assert max(map(plane.placer.fabric.load, plane.placer.fabric.traffic)) == 1
    parted = all_entries(plane)
    tick_for_long(plane, start=3 * REST_SECONDS)
    assert all_entries(plane) == parted


def test_jobs_keep_sharing_uplinks_where_one_each_would_slow_them():
    plane = ControlPlane(fabric(rates=(50,)), wall_clock=0)
    jobs = across_racks(plane, 2)
    tick_for_long(plane)
    assert [shares(job) for job in jobs] == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([4], "h1 h2 h3 h4"),
        ([2, 2], "h4 h5"),
        ([2, 2, 1], "h3"),
        ([4, 4], "h7 h8 h9 h10"),
        ([12, 2, 2], "h4 h5"),
    ],
)
def test_a_job_that_names_no_hosts_keeps_off_the_uplinks_of_others(sizes, expected):
    topology = load_topology("leafspine:1,4,3")
    hosts = tuple(replace(host, gateway=f"127.0.0.1:{host.port}") for host in topology.hosts)
    plane = ControlPlane(replace(topology, hosts=hosts), wall_clock=0)
    for number, size in enumerate(sizes):
        previewed = {rank.host for node in preview(plane, size).nodes for rank in node.ranks}
        job = admit(plane, [None] * size, name=f"job{number}")
    assert [host.name for host in job.hosts] == expected.split()
    assert previewed == set(expected.split())


@pytest.mark.parametrize("seed", [23, 30, 51, 67, 138, 169])
def test_the_worst_link_is_close_to_the_optimum(seed):
    """In these cases, placing each job as it comes is not enough."""
    outcome = runpy.run_path(OPTIMUM)["compare"](seed)
    assert outcome.optimum * 0.999 <= outcome.rebalanced <= outcome.optimum * 1.1


def timed_allreduce(topology, *, loss=0, meanwhile=None, **limits):
    values = np.random.default_rng(1).integers(-(2**20), 2**20, (4, 300_000), np.int32)
    expected, seconds = values.sum(axis=0), []

    def program(worker):
        yield worker.allreduce(values[worker.rank])
        seconds.append(worker.now)

    with Simulation(topology, **limits) as simulation:
        for wire in simulation.wires:
            wire.set_faults(Faults(loss=loss))
        simulation.start_job("job", FOUR, program)
        if meanwhile:
            meanwhile(simulation)
        assert simulation.run(until=100)
    assert (values == expected).all()
    return max(seconds)


@pytest.mark.parametrize("topology", [fabric(rates=(50,)), parallel_cables()])
def test_two_trees_nearly_double_the_simulated_speed(topology):
    assert timed_allreduce(fabric("leafspine:1,2,2", (50,))) >= 1.7 * timed_allreduce(topology)


def test_sums_stay_exact_while_stripes_change_under_loss_and_few_slots():
    def fail_and_heal(simulation):
        plane = simulation.plane
        simulation.after(0.02, lambda: plane.set_faults({plane.topology.links[0]: "dead"}))
        simulation.after(0.05, lambda: plane.set_faults({}))

    topology = fabric("leafspine:3,2,2", (30,), leaf2={"aggregate": False})
    assert timed_allreduce(topology, loss=0.005, meanwhile=fail_and_heal, slots=4) > 0.05


def test_a_preview_changes_nothing_and_comes_true():
    plane = ControlPlane(fabric("fattree:4", (50,)), wall_clock=0)
    admit(plane, ["h1", "h5"])
    before = all_entries(plane)
    report = preview(plane, 5)
    assert all_entries(plane) == before
    forest = admit(plane, ["h3", "h4", "h7", "h8", "h9"]).layout.forest
    assert [(n.switch, n.parent) for n in report.nodes] == [
        (n.switch, n.parent) for n in forest.nodes
    ]


def test_a_preview_counts_tensors_for_both_designs():
    report = preview(ControlPlane(fabric(leaf2={"aggregate": False}), wall_clock=0), 4)
    links = {
        frozenset((k.a, k.b)): ({k.tensors_from_a, k.tensors_from_b}, k.server_tensors)
        for k in report.links
    }
    assert links[frozenset(("h1", "leaf1"))] == ({1}, 3)
    assert links[frozenset(("leaf1", "spine1"))] == ({0.5}, 1)
    assert links[frozenset(("leaf2", "spine2"))] == ({1, 0.5}, 1)


@pytest.mark.parametrize(
    ("size", "hosts", "cause"),
    [
        (0, [], "size must be from 1 to 2048"),
        (5, [], "4 hosts, too few for 5 workers"),
        (2, ["h1"], "2 workers need 2 hosts"),
        (1, ["h9"], "no host 'h9'"),
    ],
)
def test_a_bad_preview_names_its_cause(size, hosts, cause):
    with pytest.raises(InputError, match=cause):
        preview(ControlPlane(fabric(), wall_clock=0), size, hosts)


def test_a_job_that_wants_no_slots_is_placed_for_the_traffic_that_it_makes():
    wanting = admit(ControlPlane(fabric(rates=(50,)), wall_clock=0), FOUR, quota=0)
    lacking = admit(ControlPlane(fabric(rates=(50,)), wall_clock=0, slots=0), FOUR)
    assert wanting.layout.forest == lacking.layout.forest


def test_screening_the_roots_grows_few_trees_and_places_as_well_as_growing_all(monkeypatch):
    topology, grown, tree = fabric("leafspine:24,4,24", (20,)), [], Growth.tree
    monkeypatch.setattr(Growth, "tree", lambda *call: (grown.append(1), tree(*call))[1])
    monkeypatch.setattr(search, "_DETOUR_STEPS", 0)  # As on a fabric too large for detours.

    def place():
        grown.clear()
        plane = ControlPlane(topology, wall_clock=0)
        for first in range(1, 7):
            admit(plane, [f"h{first + 24 * leaf}" for leaf in range(4)])
        return max(map(plane.placer.fabric.load, plane.placer.fabric.traffic)), len(grown)

    screened_load, screened_trees = place()
    monkeypatch.setattr(search, "_UNSCREENED_ROOTS", 24)
    load, trees = place()
    assert 1 < screened_load <= load
    assert screened_trees < trees
