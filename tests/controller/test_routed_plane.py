"""The decisions of a routed network's control plane, which has no sockets and no clock."""

import contextlib
import itertools
import math
import zlib
from dataclasses import replace

import pytest

from support.planes import finish
from wiresum import ControllerError, InputError
from wiresum.controller.core import routed
from wiresum.controller.core.entries import MulticastGroup
from wiresum.controller.core.jobs import JobState, RankState, Terms
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Receipt, Signer
from wiresum.controller.core.routed import RoutedPlane
from wiresum.controller.core.shrinking import Answer, RollCall
from wiresum.controller.core.sites import form_sites
from wiresum.controller.core.snapshots import save_job
from wiresum.controller.planning.advice import advise
from wiresum.controller.planning.questions import pose_routed
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology
from wiresum.rpc import controller_pb2 as pb

NEAR, FAR = 0.0002, 0.04
TWO_SITES = [0, 0, 1, 1]


@pytest.fixture
def plane():
    return RoutedPlane(wall_clock=1e9)


def peer(number, host=None, port=5000):
    return Peer(host or f"node{number}", f"10.0.{number}.2", port)


def join(plane, peers, name="job", machines=None, **terms):
    for rank, each in enumerate(peers):
        machine = machines[rank] if machines else b""
        job = plane.join(name, rank, Terms(len(peers), **terms), peer=each, now=0, machine=machine)
    if not job.refusal:
        plane.start(job, 0)
    return job


def report(plane, job, places, ranks=None):
    for rank in range(len(places)) if ranks is None else ranks:
        times = {other: NEAR if at == places[rank] else FAR for other, at in enumerate(places)}
        plane.report_paths(job, rank, times, {}, 0)


def running(plane, places, name="job", port=5000, **terms):
    job = join(plane, [peer(rank, port=port) for rank in range(len(places))], name, **terms)
    report(plane, job, places)
    return job


def add_server(plane, name="spare", number=200, **pool):
    server = plane.add_server(name, peer(number), **pool)
    plane.open_server(server, 0)
    return server


def reach(plane, job, server, places, at=0):
    """Every rank reports the server, which is at site `at`, and it is then programmed."""
    for rank, place in enumerate(places):
        plane.report_paths(job, rank, {}, {server.number: NEAR if place == at else FAR}, 0)
    plane.schedule()
    plane.set_programmed(server, lambda _: True, 0)


def sites_of_servers(plane, job):
    plane.schedule()
    return [route.site for route in plane.routes(job).servers]


@pytest.mark.parametrize(
    ("milliseconds", "expected"),
    [
        (lambda a, b: 0.1 + (a + b) / 2, [0] * 6),
        (lambda a, b: 40.0, [0] * 6),
        (lambda a, b: 0.2 if a % 2 == b % 2 else 40.0, [0, 1] * 3),
        (lambda a, b: 0.2 if a // 3 == b // 3 else 4.0, [0] * 6),
        (lambda a, b: 20.0 if a // 3 == b // 3 else 30.0, [0] * 6),
        (lambda a, b: 0.2 if a // 2 == b // 2 else 10.0 if b < 4 else 90.0, [0, 0, 1, 1, 2, 2]),
        (lambda a, b: 50.0 if (a, b) == (0, 1) else 0.2, [0] * 6),
    ],
    ids=[
        "gradual",
        "all-far",
        "interleaved",
        "small-gap",
        "small-ratio",
        "three-tiers",
        "one-slow-pair",
    ],
)
def test_sites_need_a_clear_gap(milliseconds, expected):
    times = {pair: milliseconds(*pair) / 1000 for pair in itertools.combinations(range(6), 2)}
    assert list(form_sites(6, times)) == expected


def test_a_domain_without_measurements_makes_no_site():
    assert form_sites(3, {}) == bytes(3)
    assert list(form_sites(5, {(1, 2): NEAR, (3, 4): NEAR, (2, 3): FAR})) == [0, 0, 0, 1, 1]


def test_sites_come_with_the_last_report(plane):
    job = join(plane, list(map(peer, range(4))))
    assert (job.placed.window, plane.blocks(job), len(plane.key_of(job))) == (512, 1, 16)
    report(plane, job, TWO_SITES, ranks=[0, 1, 2])
    assert plane.routes(job).sites == b""
    assert plane.is_waiting
    plane.take_changes()
    report(plane, job, TWO_SITES, ranks=[3])
    assert list(plane.routes(job).sites) == TWO_SITES
    assert not plane.is_waiting
    changes = plane.take_changes()
    assert job in changes.routes
    assert job in changes.records
    report(plane, job, [0, 1, 0, 1])
    assert list(plane.routes(job).sites) == TWO_SITES
    assert not plane.take_changes().routes


@pytest.mark.parametrize("dies", [True, False])
def test_a_rank_that_never_reports_is_not_awaited_for_ever(plane, dies):
    job = join(plane, list(map(peer, range(4))))
    report(plane, job, TWO_SITES, ranks=[0, 1, 2])
    plane.review(routed.REPORT_SECONDS - 1)
    assert plane.routes(job).sites == b""
    if dies:
        plane.disconnect(job.epoch, 3, 1)
    plane.review(routed.REPORT_SECONDS - dies)
    assert list(plane.routes(job).sites) == TWO_SITES


def test_a_machine_is_one_domain_whatever_its_labels(plane):
    job = join(plane, [peer(1, "a"), peer(1, "b", 5001)], machines=[b"m", b"m"])
    assert (job.domains, job.placed.window, plane.blocks(job)) == (b"\0\0", 64, 6)
    assert plane.routes(job).sites == b"\0"


def test_subgroups_and_survivors_keep_their_sites(plane):
    parent = running(plane, TWO_SITES)
    assert list(plane.routes(join(plane, [peer(3), peer(0), peer(2)], "part")).sites) == [0, 1, 0]
    assert plane.routes(join(plane, [peer(3), peer(9)], "stranger")).sites == b""
    plane.disconnect(parent.epoch, 0, 1)
    roll_call = RollCall(plane, parent)
    roll_call.answers = dict.fromkeys([1, 2, 3], Answer(0, frozenset(), frozenset(), 0, 9, 5000))
    successor = roll_call.decide(1).successor
    assert successor.peers == [peer(1), peer(2), peer(3)]
    assert list(plane.routes(successor).sites) == [0, 1, 1]


def test_a_new_process_on_a_dead_ranks_port_measures_for_itself(plane):
    old = running(plane, TWO_SITES)
    plane.disconnect(old.epoch, 0, 1)
    assert plane.routes(join(plane, [peer(0), peer(1)], "new")).sites == b""


def test_machines_of_one_name_are_told_apart(plane):
    peers = [peer(1, "vm"), peer(2, "vm"), peer(3, "my box!"), Peer("vm", "FD00:0::1", 9)]
    labels = ["vm-10.0.1.2", "vm-10.0.2.2", "my-box-", "vm-fd00--1"]
    assert [host.name for host in join(plane, peers).hosts] == labels


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ip": ""}, "not an IP address"),
        ({"ip": "node1"}, "not an IP address"),
        ({"ip": "0.0.0.0"}, "not the address of one machine"),
        ({"ip": "::ffff:224.0.0.1"}, "not the address of one machine"),
        ({"ip": "255.255.255.255"}, "not the address of one machine"),
        ({"ip": "fe80::1%eth0"}, "a zone"),
        ({"udp_port": 0}, "UDP port 0"),
        ({"udp_port": 65536}, "UDP port 65536"),
        ({"host": ""}, "cannot be called"),
        ({"host": "\x1b[2J"}, "cannot be called"),
    ],
)
def test_a_bad_peer_is_refused_and_leaves_nothing(plane, change, message):
    with pytest.raises(InputError, match=message):
        join(plane, [replace(peer(1), **change)])
    with pytest.raises(InputError, match=message):
        plane.add_server("spare", replace(peer(1), **change))
    assert not plane.jobs
    assert not plane.servers
    assert not plane.memory


def test_two_ranks_cannot_have_one_address(plane):
    job = join(plane, [peer(1), peer(2), peer(1)])
    assert "ranks 0 and 2 both have the address 10.0.1.2:5000" in job.refusal
    assert not plane.jobs


@pytest.mark.parametrize("times", [{1: -1.0}, {1: math.nan}, {1: math.inf}, {2: NEAR}])
def test_a_bad_report_is_refused(plane, times):
    with pytest.raises(InputError, match="rank 0 reported"):
        plane.report_paths(join(plane, [peer(1), peer(2)]), 0, times, {}, 0)


def test_a_server_gets_its_site_only_once_it_is_programmed(plane):
    job, server = running(plane, TWO_SITES), add_server(plane)
    (route,) = plane.routes(job).servers
    assert plane.take_notices().offers == [(server, job, route.key)]
    assert route.key != plane.key_of(job)
    assert route.site is None
    for rank, place in enumerate(TWO_SITES):
        assert not plane.jobs_on("spare")
        plane.report_paths(job, rank, {}, {server.number: NEAR if place else FAR}, 0)
    assert plane.jobs_on("spare") == [job]
    assert sites_of_servers(plane, job) == [None]
    plane.set_programmed(server, lambda _: True, 0)
    assert sites_of_servers(plane, job) == [1]
    assert plane.fewest_slots(job) > 0

    entries = plane.entries("spare")
    assert MulticastGroup(job.job_id, frozenset({(1, 3), (1, 4)})) in entries
    rows = [(e.table, dict(e.arguments)) for e in entries if not isinstance(e, MulticastGroup)]
    ranks = {table: arguments["ranks"] for table, arguments in rows if "ranks" in arguments}
    assert ranks == {"trees": 0b1111, "subtrees": 0b1100, "members": 0b1100}
    assert sorted(a["udp_port"] for table, a in rows if table == "directory") == [1, 2, 3, 4]


def test_a_new_job_waits_a_moment_for_its_servers(plane):
    server = add_server(plane)
    prompt, late = running(plane, [0, 0], "prompt"), running(plane, [0, 0], "late", port=5001)
    assert plane.routes(prompt).sites == plane.routes(late).sites == b""
    reach(plane, prompt, server, [0, 0])
    assert plane.routes(prompt).sites == bytes(2)
    assert sites_of_servers(plane, prompt) == [0]
    plane.review(routed.SERVERS_AWAITED_SECONDS)
    assert plane.routes(late).sites == bytes(2)
    assert sites_of_servers(plane, late) == [None]


def test_an_unreached_server_is_named_once_and_offered_ever_less_often(plane):
    job, server = running(plane, [0, 0, 0]), add_server(plane)
    keys, failures = [], []
    for now in range(0, 140, 1):
        for rank in range(3):
            plane.renew(job.epoch, rank, now)
        plane.report_paths(job, 0, {}, {server.number: NEAR}, now)
        plane.tick(now)
        notices = plane.take_notices()
        keys += [(now, key) for _, _, key in notices.offers]
        failures += [message for _, message in notices.failures]
    assert [now for now, _ in keys] == [0, 5, 15, 35, 75, 135]
    assert len({key for _, key in keys}) == len(keys)
    (message,) = failures
    assert "does not use server spare: rank 1, rank 2 got no answer" in message
    reach(plane, job, server, [0, 0, 0])
    assert sites_of_servers(plane, job) == [0]


def test_jobs_that_a_server_cannot_help_do_not_use_it(plane):
    server = add_server(plane)
    add_server(plane, "empty", 201, slots=0)
    assert not plane.routes(running(plane, [0, 0], "capped", quota=0)).servers
    job = running(plane, [0, 0, 1], port=5001)
    reach(plane, job, server, [0, 0, 1], at=1)
    assert sites_of_servers(plane, job) == [None]
    assert not plane.jobs_on("spare")


def test_a_server_that_comes_back_starts_afresh(plane):
    job, server = running(plane, [0, 0]), add_server(plane)
    reach(plane, job, server, [0, 0])
    (before,) = plane.routes(job).servers
    job.counters["spare"] = {"taken": 1}
    plane.remove_server(server)
    assert job in plane.take_changes().routes
    assert not plane.routes(job).servers
    assert plane.fewest_slots(job) == 0
    plane.tick(1)
    add_server(plane)
    plane.report_paths(job, 0, {}, {before.number: NEAR}, 1)
    (after,) = plane.routes(job).servers
    assert after.number != before.number
    assert after.key != before.key
    assert after.site is None


def test_an_ended_job_leaves_nothing_on_its_servers(plane):
    server = add_server(plane)
    empty = plane.entries("spare")
    job = running(plane, [0, 0])
    reach(plane, job, server, [0, 0])
    plane.take_notices()
    finish(plane, job)
    plane.schedule()
    assert plane.entries("spare") == empty
    assert plane.take_notices().offers == [(server, job, None)]


def test_a_higher_priority_takes_a_small_servers_tickets(plane):
    server = add_server(plane, memory=60_000)
    low, high = running(plane, [0, 0], "low"), running(plane, [0, 0], "high", priority=5)
    reach(plane, low, server, [0, 0])
    assert sites_of_servers(plane, low) == [0]
    reach(plane, high, server, [0, 0])
    assert (sites_of_servers(plane, low), sites_of_servers(plane, high)) == ([None], [0])
    plane.set_priority("low", 9)
    assert (sites_of_servers(plane, low), sites_of_servers(plane, high)) == ([0], [None])


def test_servers_have_distinct_names_and_a_limit(plane):
    names = [add_server(plane, number=number).name for number in range(routed.MAX_SERVERS)]
    assert names[:3] == ["spare", "spare-2", "spare-3"]
    assert len(set(names)) == len(names)
    with pytest.raises(ControllerError, match="already has 64 servers"):
        add_server(plane)


@pytest.mark.parametrize("by", ["state file", "receipt"])
def test_a_restored_job_has_its_sites_and_no_old_key(plane, tmp_path, by):
    server = add_server(plane)
    peers = [peer(0), peer(0, "other", 5001), peer(1), peer(2)]
    job = join(plane, peers, machines=[b"m", b"m", b"", b""])
    report(plane, job, [0, 0, 0, 1])
    reach(plane, job, server, [0, 0, 0, 1])
    secrets = [plane.key_of(job), plane.routes(job).servers[0].key]
    successor = RoutedPlane(wall_clock=2e9)
    if by == "receipt":
        receipt = Signer(None).sign(Receipt(save_job(job, "standard", 0), 0))
        stored = zlib.decompress(receipt[32:])
        successor.restore_job(Signer(None).read(receipt).job, now=0, wall_clock=0)
    else:
        with contextlib.closing(StateFile(tmp_path / "state.db")) as file:
            Checkpointer(RoutedPlane(wall_clock=0), file).commit([save_job(job, "standard", 0)])
        stored = (tmp_path / "state.db").read_bytes()
        with contextlib.closing(StateFile(tmp_path / "state.db")) as file:
            Checkpointer(successor, file)
    assert not any(key in stored or key.hex().encode() in stored for key in secrets)
    restored = successor.jobs[job.epoch]
    assert (restored.state, restored.peers) == (JobState.RUNNING, peers)
    assert (restored.domains, restored.placed.window) == (job.domains, 512)
    assert successor.routes(restored) == (bytes([0, 0, 1]), ())
    add_server(successor)
    assert successor.routes(restored).servers[0].key not in secrets


def test_a_job_is_restored_only_on_its_kind_of_network(plane):
    cabled = ControlPlane(load_topology("star:2"), wall_clock=0)
    theirs = cabled.join("job", 0, Terms(1), host="h1", udp_port=9, now=0)
    with pytest.raises(InputError, match="it ran on a cabled fabric"):
        plane.restore_job(save_job(theirs, "standard", 0), now=0, wall_clock=0)
    with pytest.raises(InputError, match="it ran on a routed network"):
        cabled.restore_job(save_job(running(plane, [0]), "standard", 0), now=0, wall_clock=0)


def test_silence_and_death_are_judged_as_on_a_fabric(plane):
    job = running(plane, [0, 0, 0])
    plane.disconnect(job.epoch, 2, 0)
    for now in range(0, 40, 2):
        plane.renew(job.epoch, 0, now)
        plane.tick(now)
    assert [m.state for m in job.members.values()] == [
        RankState.LIVE,
        RankState.EXPIRED,
        RankState.GONE,
    ]


def links_file(hosts):
    """Two sites of two hosts at 100 Mbit/s, with 10 Mbit/s between them."""
    links = [
        f"{{a: {h}, b: r{place}, rate: 100mbit}}" for h, place in zip(hosts, TWO_SITES, strict=True)
    ]
    links.append("{a: r0, b: r1, rate: 10mbit}")
    text = f"hosts: [{', '.join(hosts)}]\nswitches: [r0, r1]\nlinks: [{', '.join(links)}]\n"
    return pb.GivenFile(name="links.yaml", deflated=zlib.compress(text.encode()))


def ask(plane, job, **request):
    return advise(pose_routed(plane, job, pb.PlanRequest(**request)))


def test_a_forecast_crosses_between_sites_as_the_ranks_do(plane):
    job = running(plane, TWO_SITES)
    links = links_file(["node0", "node1-10.0.1.2", "10.0.2.2", "node3"])
    ((plan, hops),) = ask(plane, job, collective="allreduce", size=1_250_000, links=links)
    # Half of the sums go each way, and then half of the results.
    assert plan.seconds["switch"] == pytest.approx(1.0, rel=0.02)
    assert plan.seconds["ring"] > 1.2
    assert "plan" in plan.seconds
    assert all(hops)


def test_a_plan_needs_links_that_name_every_host(plane):
    job = running(plane, TWO_SITES)
    ((plan, _),) = ask(plane, job, collective="allreduce", size=1 << 20)
    assert "wiresum probe" in plan.problem
    assert not plan.seconds
    with pytest.raises(InputError, match=r"plan\.json cannot be checked"):
        ask(plane, job, schedule=pb.GivenFile(name="plan.json", deflated=b"x"))
    with pytest.raises(InputError, match="it has no host node2"):
        ask(plane, job, links=links_file(["node0", "node1", "other", "node3"]))
