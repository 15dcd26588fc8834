"""A changed topology, applied to the control plane."""

import random
from dataclasses import replace

import pytest

from support.planes import admit, all_entries, finish
from wiresum import InputError
from wiresum.controller.core.jobs import Terms
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.reloading import describe_difference
from wiresum.controller.topology import load_topology

TOPOLOGY = load_topology("leafspine:2,2,2")


def without(topology, name):
    return replace(
        topology,
        hosts=tuple(host for host in topology.hosts if host.name != name),
        switches=tuple(switch for switch in topology.switches if switch.name != name),
        links=tuple(link for link in topology.links if name not in (link.a, link.b)),
    )


def changed(topology, part, name, **fields):
    items = (replace(x, **fields) if x.name == name else x for x in getattr(topology, part))
    return replace(topology, **{part: tuple(items)})


def test_the_same_topology_changes_no_entry():
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    finish(plane, ended := admit(plane, ["h1", "h3"]))
    plane.set_faults(faults := {TOPOLOGY.links[0]: "dead"})
    admit(plane, ["h1", "h3", "h4"])
    before = all_entries(plane)
    plane.set_topology(load_topology("leafspine:2,2,2"))
    assert (all_entries(plane), plane.faults, list(plane.finished)) == (before, faults, [ended])


def test_a_new_host_only_adds_entries():
    plane = ControlPlane(without(TOPOLOGY, "h4"), wall_clock=1e9)
    admit(plane, ["h1", "h3"])
    before = all_entries(plane)
    plane.set_topology(TOPOLOGY)
    assert all(entries < all_entries(plane)[switch] for switch, entries in before.items())
    assert admit(plane, ["h4", "h1"]).layout.first_tickets


def test_a_new_spine_carries_nothing_until_probes_have_crossed_its_links():
    plane = ControlPlane(without(TOPOLOGY, "spine2"), wall_clock=1e9)
    job = admit(plane, ["h1", "h2", "h3", "h4"])
    plane.set_topology(TOPOLOGY)
    assert "spine2" not in job.layout.switches
    plane.set_faults({})
    assert "spine2" in job.layout.switches


@pytest.mark.parametrize(
    ("topology", "cause"),
    [
        (without(TOPOLOGY, "h3"), "job 'job' needs host h3, which is missing"),
        (without(TOPOLOGY, "h4"), "job 'forming' needs host h4"),
        (changed(TOPOLOGY, "hosts", "h1", ip=TOPOLOGY.service_ip + 1), "h1 to keep its address"),
        (replace(TOPOLOGY, mtu=9000), "needs the standard profile"),
        (replace(TOPOLOGY, service_ip=TOPOLOGY.service_ip - 1), "the service address"),
        (changed(TOPOLOGY, "switches", "spine2", slots=9999), "cannot have 9999 slots"),
    ],
)
def test_a_refused_topology_changes_nothing(topology, cause):
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    admit(plane, ["h1", "h3"], "job")
    plane.join("forming", 0, Terms(2), host="h4", udp_port=9, now=0)
    before = all_entries(plane)
    plane.take_changes()
    with pytest.raises(InputError, match=cause):
        plane.set_topology(topology)
    assert plane.topology is TOPOLOGY
    assert (all_entries(plane), plane.take_changes().switches) == (before, set())


@pytest.mark.parametrize("seed", range(4))
def test_jobs_go_on_through_random_changes_and_leave_nothing_behind(seed):
    chance = random.Random(seed)
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    for step in range(25):
        admit(plane, chance.choices(["h1", "h2", "h3", "h4"], k=3), f"job{step}")
        if chance.random() < 0.7:
            finish(plane, chance.choice(list(plane.jobs.values())))
        topology = without(TOPOLOGY, chance.choice(["spine1", "spine2", "nothing"]))
        topology = changed(topology, "switches", "leaf1", memory=chance.choice([0, 10**5, 10**7]))
        topology = changed(
            topology, "hosts", "h2", switch=chance.choice(["leaf1", "leaf2"]), port=9
        )
        windows = {job: job.layout.window for job in plane.jobs.values()}
        plane.set_topology(topology)
        plane.set_faults({})
        plane.tick(2 * step)
        assert {job: job.layout.window for job in plane.jobs.values()} == windows
        for job in plane.jobs.values():
            assert set(job.layout.hosts) <= set(topology.hosts)
            assert job.layout.forest.fits(plane.network, job.layout.hosts)
        assert all(plane.fewest_slots(job) >= 0 for job in plane.finished)
    for job in list(plane.jobs.values()):
        finish(plane, job)
    assert all_entries(plane) == all_entries(ControlPlane(topology, wall_clock=1e9))


def test_the_difference_in_words():
    smaller = replace(without(without(TOPOLOGY, "spine2"), "h4"), mtu=1600)
    assert describe_difference(smaller, changed(TOPOLOGY, "switches", "leaf1", slots=1)) == (
        "switches: 1 added, 1 changed; hosts: 1 added; links: 2 added; mtu: 1500"
    )
    assert describe_difference(TOPOLOGY, TOPOLOGY) == "no change"
