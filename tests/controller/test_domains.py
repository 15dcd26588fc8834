"""Ranks that share memory: how they are grouped, placed, programmed, stored and reported."""

import contextlib
from dataclasses import replace

import grpc
import pytest

from support.bare_ranks import admitted
from support.planes import admit, all_entries
from wiresum import InputError
from wiresum.controller.core.diagnosis import why_on_hosts
from wiresum.controller.core.domains import form_domains
from wiresum.controller.core.entries import MulticastGroup, TableEntry
from wiresum.controller.core.jobs import JobState, RankState, Terms
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.preview import preview
from wiresum.controller.core.shrinking import Answer, RollCall
from wiresum.controller.planning.advice import advise
from wiresum.controller.planning.forecast import Forecaster
from wiresum.controller.planning.questions import pose
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology
from wiresum.planner import fabric_graph
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.limits import MAX_RANKS, MAX_REQUEST_BYTES
from wiresum.testbed import FabricOptions, start_fabric

UNEVEN = ["h3", "h1", "h3", "h2", "h3", "h1"]


def make_plane(spec="leafspine:1,2,2"):
    return ControlPlane(load_topology(spec), wall_clock=1e9)


def join_all(plane, hosts, machines):
    """Rank r has UDP port 5000 + r."""
    for rank, (host, machine) in enumerate(zip(hosts, machines, strict=True)):
        place = {"host": host, "udp_port": 5000 + rank, "machine": machine.encode()}
        job = plane.join("job", rank, Terms(len(hosts)), now=0, key_digest=str(rank), **place)
    return job


def rows(plane, switch, table):
    entries = all_entries(plane)[switch]
    return [
        dict(e.match + e.arguments)
        for e in entries
        if isinstance(e, TableEntry) and e.table == table
    ]


@pytest.mark.parametrize(
    ("hosts", "machines", "domains"),
    [
        (UNEVEN, "aaaaaa", [0, 1, 0, 2, 0, 1]),
        (["h1"] * 4, "baab", [0, 1, 1, 0]),
        (["h1"] * 4, ["", "a", "", "a"], [0, 1, 2, 1]),
        (["h1"] * 16, "a" * 16, [0] * 16),
        (["h1"] * 17, "a" * 17, [0] * 8 + [1] * 9),
    ],
    ids=["hosts never share", "two containers", "no machine", "the most", "one too many"],
)
def test_ranks_on_one_host_and_machine_form_a_domain(hosts, machines, domains):
    assert list(join_all(make_plane(), hosts, machines).domains) == domains


def test_too_many_domains_or_a_long_machine_are_refused():
    assert len(form_domains([*range(256)] * 16)) == 256
    with pytest.raises(InputError, match=r"4097 ranks form 257 domains, but .* only 256"):
        form_domains([*range(256)] * 16 + [0])
    with pytest.raises(InputError, match="machine in over 256 bytes"):
        join_all(make_plane(), ["h1"], ["m" * 257])


def test_a_job_of_too_many_domains_is_refused_and_leaves_nothing():
    plane = make_plane()
    before = all_entries(plane)
    job = join_all(plane, ["h1"] * 257, [""] * 257)
    assert "257 ranks form 257 domains" in job.refusal
    assert (plane.jobs, all_entries(plane)) == ({}, before)


def test_the_largest_job_is_programmed_and_gets_forecasts_but_no_plan():
    plane = make_plane("leafspine:1,2,8")
    job = admit(plane, [f"h{rank % 16 + 1}" for rank in range(MAX_RANKS)], machine=b"a")
    assert [row["ranks"] for row in rows(plane, "spine1", "trees")] == [2**128 - 1]
    assert len(rows(plane, "spine1", "directory")) == MAX_RANKS
    ((plan, hops),) = advise(pose(plane, job, pb.PlanRequest(collective="allreduce", size=1 << 20)))
    assert (plan.problem, len(hops)) == ("plans are for up to 256 ranks", MAX_RANKS)
    assert plan.seconds.keys() == {"switch", "ring"}


def test_the_switches_see_each_domain_once():
    plane = make_plane()
    join_all(plane, UNEVEN, "aaaaaa")
    members = {row["port"]: row["ranks"] for row in rows(plane, "leaf1", "members")}
    assert members == {1: 0b010, 2: 0b100, 3: 0}
    assert [row["ranks"] for row in rows(plane, "spine1", "trees")] == [0b111]
    (group,) = (e for e in plane.entries("leaf2") if isinstance(e, MulticastGroup))
    assert group.replicas == {(1, 1), (3, 0)}


def test_a_local_rank_wraps_round_in_a_smaller_domain():
    plane = make_plane()
    join_all(plane, UNEVEN, "aaaaaa")
    ports = [[5000, 5002, 5004], [5001, 5005, 5001], [5003, 5003, 5003]]
    wanted = {(domain, local): ports[domain][local] for domain in range(3) for local in range(3)}
    for switch in plane.memory:
        directory = rows(plane, switch, "directory")
        assert {(row["domain"], row["local"]): row["udp_port"] for row in directory} == wanted
    replicas = rows(plane, "leaf1", "replicas") + rows(plane, "leaf2", "replicas")
    assert {(row["instance"] - 1, row["local"]): row["udp_port"] for row in replicas} == wanted


def test_shared_hosts_load_the_fabric_as_single_ranks_do():
    shared, single = make_plane(), make_plane()
    admit(shared, UNEVEN, machine=b"a")
    admit(single, ["h3", "h1", "h2"])
    assert shared.placer.fabric.traffic == single.placer.fabric.traffic
    tree = preview(make_plane(), len(UNEVEN), UNEVEN)
    assert {node.switch: [r.rank for r in node.ranks] for node in tree.nodes} == {
        "spine1": [],
        "leaf1": [1, 3, 5],
        "leaf2": [0, 2, 4],
    }
    assert {link.tensors_from_a for link in tree.links} == {1.0}


def test_a_job_of_one_domain_takes_nothing_from_the_fabric():
    plane = make_plane()
    job = admit(plane, ["h1"] * 4, machine=b"a")
    plane.tick(2)
    plane.schedule()
    assert (job.layout.first_tickets, plane.fewest_slots(job)) == ({}, 0)
    assert not any(plane.placer.fabric.traffic.values())
    assert why_on_hosts(plane, job) == "all its ranks share memory"


@pytest.mark.parametrize(
    ("collective", "tensors"),
    [("allreduce", 1), ("allgather", 3 / 4), ("alltoall", 3 / 4), ("scatter", 1 / 4)],
)
def test_forecasts_send_nothing_within_a_domain(collective, tensors):
    """Three ranks are on one host and the fourth on another. Broadcast sends one tensor."""
    graph = fabric_graph(load_topology("star:2"), rate=10**9)
    forecaster = Forecaster(graph, ["h1", "h1", "h2", "h1"])
    ours, broadcast = (forecaster.seconds(c, 1 << 20, 0, {}) for c in (collective, "broadcast"))
    assert ours["switch"] == pytest.approx(tensors * broadcast["switch"])


@pytest.mark.parametrize(("tree", "allreduces"), [({}, 3 / 4), (None, 1 / 2)])
def test_a_forecast_brings_no_sums_back_in_a_reduce_scatter(tree, allreduces):
    hosts = ["h1", "h2", "h3", "h4"]
    forecaster = Forecaster(fabric_graph(load_topology("star:4"), rate=10**9), hosts)
    ours, whole = (forecaster.seconds(c, 1 << 20, 0, tree) for c in ("reduce_scatter", "allreduce"))
    assert ours["switch"] == pytest.approx(allreduces * whole["switch"])
    assert ours["ring"] == pytest.approx(whole["ring"] / 2)


def test_survivors_share_only_with_those_that_they_shared_with():
    plane = make_plane()
    job = join_all(plane, ["h1"] * 18 + ["h2"], "a" * 19)
    plane.start(job, 0)
    roll_call = RollCall(plane, job)
    for rank in range(19):
        if rank in (7, 8, 9, 18):
            roll_call.answers[rank] = Answer(0, frozenset(), frozenset(), 0, 9, 5000 + rank)
        else:
            plane.depart(job.epoch, rank, RankState.GONE, 0)
    successor = roll_call.decide(0).successor
    assert (successor.state, list(successor.domains)) == (JobState.INSTALLING, [0, 0, 1, 2])
    assert successor.local_ports(1) == [5007, 5008]


def test_domains_and_their_entries_survive_in_the_state_file(tmp_path):
    def run(start):
        plane = make_plane()
        with contextlib.closing(StateFile(tmp_path / "state.db")) as file:
            checkpointer = Checkpointer(plane, file)
            if start:
                plane.start(join_all(plane, [*UNEVEN, "h1", "h1"], [*"aaaaaa", "b", ""]), 0)
            checkpointer.save(plane.take_changes().records)
        return [job.domains for job in plane.jobs.values()], all_entries(plane)

    assert run(start=True) == run(start=False)


def test_a_reloaded_topology_keeps_the_domains():
    plane = make_plane()
    job = admit(plane, UNEVEN, machine=b"a")
    before = all_entries(plane)
    plane.set_topology(replace(plane.topology))
    assert (all_entries(plane), list(job.domains)) == (before, [0, 1, 0, 2, 0, 1])


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:1,2,2")) as running:
        yield running


@pytest.fixture
def stub(fabric):
    with open_channel(fabric.controller) as channel:
        yield ControllerStub(channel)


@pytest.mark.slow
def test_a_real_controller_admits_the_largest_job_and_refuses_too_many_domains(stub, client):
    with pytest.raises(grpc.RpcError, match="300 ranks form 300 domains"):
        admitted(stub, 300, "refused")
    _streams, leases = admitted(stub, MAX_RANKS, "large", ["h1", "h2", "h3", "h4"] * 512)
    assert sum(len(node.ranks) for node in client.tree("large").nodes) == MAX_RANKS
    # A session sends four in one request.
    assert 4 * len(leases[0].receipt) < MAX_REQUEST_BYTES


def test_ranks_are_told_their_domains_and_a_receipt_restores_them(fabric, stub):
    _streams, leases = admitted(stub, len(UNEVEN), hosts=UNEVEN)
    fabric.kill_controller()
    (fabric.directory / "controller.db").unlink()
    fabric.start_controller()
    streams = [stub.Resume(lease, timeout=60, wait_for_ready=True) for lease in leases]
    admissions = [next(stream).admission for stream in streams]
    assert {admission.domains for admission in admissions} == {bytes([0, 1, 0, 2, 0, 1])}
    assert [(a.host, len(a.local_ports)) for a in admissions] == [
        (host, UNEVEN.count(host)) for host in UNEVEN
    ]
