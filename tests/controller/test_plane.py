"""The controller's logic, with no sockets and no clock."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from support.planes import admit, all_entries, finish
from wiresum import ControllerError, InputError, p4
from wiresum.controller.core.base import FINISHED_JOBS_KEPT
from wiresum.controller.core.entries import Change, MulticastGroup, TableEntry, plan_changes
from wiresum.controller.core.identifiers import Epochs
from wiresum.controller.core.jobs import JobState, RankState, Terms
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.topology import load_topology


def make_plane(spec="leafspine:2,2,2", *, mtu=1500, switches=None, **limits):
    topology = load_topology(spec)
    changed = switches or {}
    topology = replace(
        topology,
        mtu=mtu,
        hosts=tuple(replace(host, gateway="127.0.0.1:1") for host in topology.hosts),
        switches=tuple(replace(s, **changed.get(s.name, {})) for s in topology.switches),
    )
    return ControlPlane(topology, wall_clock=1e9, **limits)


def join(plane, rank, size, name="job", host=None, **terms):
    return plane.join(name, rank, Terms(size, **terms), host=host, udp_port=5000 + rank, now=0)


def rows(plane, switch, table):
    plane.schedule()
    return [e for e in plane.entries(switch) if isinstance(e, TableEntry) and e.table == table]


@pytest.mark.parametrize(
    ("spec", "hosts", "switches"),
    [
        ("star:4", "h1 h4", "s1"),
        ("leafspine:2,2,2", "h3 h4", "leaf2"),
        ("leafspine:2,2,2", "h1 h1 h1", "leaf1"),
        ("leafspine:2,2,2", "h1 h2 h3", "spine1 leaf1 leaf2"),
        ("fattree:4", "h1 h3", "spine1 leaf1 leaf2"),
        ("fattree:4", "h1 h3 h5", "core1 spine1 spine3 leaf1 leaf2 leaf3"),
    ],
)
def test_a_tree_is_rooted_as_low_as_it_can_be_and_touches_nothing_else(spec, hosts, switches):
    plane = make_plane(spec)
    before = all_entries(plane)
    job = admit(plane, hosts.split())
    assert job.layout.forest.switches == switches.split()
    changed = {
        switch for switch, entries in all_entries(plane).items() if entries != before[switch]
    }
    assert changed == plane.take_changes().switches == set(switches.split())


@pytest.mark.parametrize(
    ("spec", "hosts", "roots"),
    [
        ("leafspine:2,2,2", ["h1", "h3"], ["spine1", "spine2", "spine1", "spine2"]),
        ("fattree:4", ["h1", "h16"], ["core1", "core3", "core2", "core4"]),
    ],
)
def test_jobs_spread_over_the_spines(spec, hosts, roots):
    plane = make_plane(spec)
    jobs = [admit(plane, hosts, f"job{n}") for n in range(4)]
    assert [job.layout.root for job in jobs] == roots
    finish(plane, jobs[1])
    assert admit(plane, hosts).layout.root == roots[1]


def test_a_switch_that_only_forwards_gets_no_quota_and_is_not_the_root():
    plane = make_plane(switches={"spine1": {"aggregate": False}, "leaf1": {"aggregate": False}})
    job = admit(plane, ["h1", "h3", "h4"], quota=7)
    plane.schedule()
    quotas = {switch: plane.quota(job, switch) for switch in job.layout.forest.switches}
    assert quotas == {"spine2": 7, "leaf1": 0, "leaf2": 7}
    assert [row.action for row in rows(plane, "leaf1", "jobs")] == ["forward_only"]
    assert plane.fewest_slots(job) == 7


def test_routes_are_shortest_paths_and_load_a_fat_tree_evenly():
    plane = make_plane("fattree:4")
    network, hosts = plane.network, plane.topology.hosts
    load = Counter()
    for source in hosts:
        for target in hosts:
            path = [source.switch]
            while path[-1] != target.switch:
                path.append(network.next_hop(path[-1], target)[1])
            assert len(path) - 1 == network.distances(target.switch)[source.switch]
            load.update(link for link in pairwise(path) if link[1].startswith("core"))
    assert list(load.values()) == [12] * 16


def test_a_job_needs_the_switches_that_carry_its_messages():
    job = admit(make_plane(), ["h1", "h2", "h3", "h4"])
    assert job.layout.switches - set(job.layout.forest.switches) == {"spine2"}


@pytest.mark.parametrize("seed", range(8))
def test_random_jobs_get_sound_trees_and_leave_nothing_behind(seed, tmp_path):
    chance = random.Random(seed)
    count = chance.randint(2, 10)
    pairs = [(chance.randrange(n), n) for n in range(1, count)]
    pairs += [chance.sample(range(count), 2) for _ in range(count // 2)]
    document = {
        "switches": [f"s{n}" for n in range(count)],
        "hosts": [{"name": f"h{n}", "switch": f"s{chance.randrange(count)}"} for n in range(12)],
        "links": [{"a": f"s{a}", "b": f"s{b}"} for a, b in pairs],
    }
    (tmp_path / "t.yaml").write_text(repr(document))
    plane = make_plane(tmp_path / "t.yaml", memory=chance.choice([5_000, 50_000, 500_000]))
    before = all_entries(plane)
    for number in range(60):
        hosts = chance.choices(list(plane.topology.host_by_name), k=chance.randint(1, 9))
        layout = admit(plane, hosts, f"job{number}").layout
        for root, tree in zip(layout.forest.roots, layout.forest.trees, strict=True):
            assert tree[root].below == set(range(len(hosts)))
            for node in tree.values():
                parts = [node.ranks, *(tree[child].below for child in node.children)]
                assert sorted(rank for part in parts for rank in part) == sorted(node.below)
        assert layout.forest.fits(plane.network, layout.hosts)
        for switch in plane.memory:
            gates = [dict(row.arguments) for row in rows(plane, switch, "jobs")]
            spans = sorted((g["first_ticket"], g["lane_mask"]) for g in gates if "quota" in g)
            assert all(a + mask < b for (a, mask), (b, _) in pairwise(spans))
            assert plane.memory[switch].slots > 0
        if chance.random() < 0.5:
            finish(plane, chance.choice(list(plane.jobs.values())))
    for job in list(plane.jobs.values()):
        finish(plane, job)
    assert all_entries(plane) == before


def test_a_job_may_have_256_ranks_that_share_nothing():
    plane = make_plane()
    job = admit(plane, [None] * 256)
    (tree,) = rows(plane, job.layout.root, "trees")
    assert dict(tree.arguments)["ranks"] == 2**256 - 1
    assert set(Counter(job.layout.hosts).values()) == {64}


@pytest.mark.parametrize(
    ("options", "terms", "window", "slots"),
    [
        ({}, {}, 1024, (10_000_000 - 1024 * 47) // 1479),
        ({"mtu": 9000}, {}, 256, (10_000_000 - 256 * 47) // 8519),
        ({"mtu": 9000, "slots": 3}, {"window": 512}, 256, 3),
        ({"slots": 2}, {}, 1024, 2),
        ({"slots": 0}, {}, 1024, 0),
        ({"slots": 9}, {"window": 4, "quota": 5}, 4, 5),
        ({"slots": 9}, {"quota": 0}, 1024, 0),
        ({"memory": 10_000}, {}, 16, 6),
        ({"memory": 1_500}, {}, 1024, 0),
        ({"memory": 10**12}, {}, 1024, p4.STANDARD.slots),
        ({"slots": 9, "switches": {"s1": {"memory": 10_000}}}, {}, 16, 6),
    ],
)
def test_window_and_slots(options, terms, window, slots):
    plane = make_plane("star:2", **options)
    job = admit(plane, ["h1", "h2"], **terms)
    plane.schedule()
    assert (job.layout.window, plane.fewest_slots(job)) == (window, slots)


def test_windows_shrink_as_tickets_run_out_and_then_jobs_only_pass_through():
    plane = make_plane("star:2", memory=49_152)
    jobs = [admit(plane, ["h1", "h2"], f"job{n}") for n in range(18)]
    assert [job.layout.window for job in jobs] == [32] * 15 + [16] * 3
    plane.schedule()
    assert [plane.fewest_slots(job) for job in jobs] == [16] * 17 + [0]


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"slots": 8193}, "switch s1 cannot have 8193 slots: the standard profile has 0 to 8192"),
        ({"slots": -1}, "cannot have -1 slots"),
        ({"memory": -1}, "cannot be -1 bytes"),
        ({"slots": 1, "memory": 1}, "not both"),
    ],
)
def test_impossible_limits_are_refused(limits, cause):
    with pytest.raises(InputError, match=cause):
        make_plane("star:2", **limits)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rank": 0}, "rank 0 of job 'job' is already taken"),
        ({"rank": 3}, "rank 3 is out of range for a job of size 3"),
        ({"size": 4}, "disagree on its size: rank 1 gave 4, but rank 0 gave 3"),
        ({"priority": 2}, "disagree on its priority: rank 1 gave 2, but rank 0 gave 0"),
        ({"size": 2049}, "size must be from 1 to 2048"),
        ({"window": 48}, "power of two"),
        ({"window": 2048}, "up to 1024"),
        ({"quota": -1}, "quota must be from 0"),
        ({"host": "h9"}, "no host 'h9'"),
        ({"name": ""}, "1 to 200 printable"),
        ({"name": "a\x1b[2J"}, "1 to 200 printable"),
    ],
)
def test_a_bad_join_names_its_cause_and_changes_nothing(arguments, cause):
    plane = make_plane()
    job = join(plane, 0, 3)
    with pytest.raises(InputError, match=cause):
        join(plane, **{"rank": 1, "size": 3, **arguments})
    assert list(plane.jobs.values()) == [job]
    assert job.absent == [1, 2]


def test_unnamed_hosts_are_the_idle_ones_in_rank_order():
    plane = make_plane()
    admit(plane, ["h2"], "other")
    for rank in (2, 0, 1):
        job = join(plane, rank, 3)
    assert [host.name for host in job.layout.hosts] == ["h1", "h3", "h4"]


def test_a_rank_that_left_may_join_again_while_the_others_are_still_in_the_old_job():
    plane = make_plane()
    old = admit(plane, ["h1", "h2"], "job")
    plane.depart(old.epoch, 0, RankState.LEFT, 0)
    new = join(plane, 0, 2)
    with pytest.raises(InputError, match=r"rank 1 .* already taken"):
        join(plane, 1, 2)
    assert (old.state, old.lost) == (JobState.RUNNING, [])
    plane.depart(old.epoch, 1, RankState.LEFT, 0)
    assert join(plane, 1, 2) is new
    assert (old.state, new.state) == (JobState.FINISHED, JobState.INSTALLING)
    assert new.epoch != old.epoch
    assert new.job_id != old.job_id


def test_job_ids_are_reused_last_and_history_is_bounded():
    plane = make_plane("star:1")
    jobs = []
    for _ in range(p4.JOBS):
        jobs.append(admit(plane, ["h1"]))
        finish(plane, jobs[-1])
    assert [job.job_id for job in jobs] == [*range(1, p4.JOBS), 1]
    assert len({job.epoch for job in jobs}) == len(jobs)
    assert list(plane.finished) == jobs[-FINISHED_JOBS_KEPT:]


def test_one_job_too_many_is_refused():
    plane = make_plane("star:1")
    for number in range(p4.JOBS - 1):
        join(plane, 0, 2, f"job{number}")
    with pytest.raises(ControllerError, match="already has 1023 jobs"):
        join(plane, 0, 2)


def test_epochs_skip_zero_and_a_restart_continues_beyond_them():
    before_wrap = (2**32 - 50) / 1000
    first, restarted = Epochs(before_wrap), Epochs(before_wrap + 1)
    epochs = [source.take() for source in (first, restarted) for _ in range(500)]
    assert len(set(epochs)) == 1000
    assert (min(epochs), max(epochs)) == (1, 2**32 - 1)


def test_a_gate_closes_first_and_opens_last():
    def kinds(batches):
        return [
            {"group" if isinstance(e, MulticastGroup) else e.table == "jobs" for _, e in batch}
            for batch in batches
        ]

    plane = make_plane("star:2")
    old = admit(plane, ["h1", "h2"])
    present = all_entries(plane)["s1"]
    finish(plane, old)
    admit(plane, ["h1", "h2"], window=4)
    plan = plan_changes(present, all_entries(plane)["s1"])
    assert kinds(plan.removals) == [{True}, {False}, {"group"}]
    assert kinds(plan.additions) == [{"group"}, {False}, {True}]
    modified = [e.table for batch in plan.additions for how, e in batch if how is Change.MODIFY]
    assert modified == ["settings"]
    assert plan_changes(present, present) == ([], [])
