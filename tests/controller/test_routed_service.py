"""A real routed controller with real servers, over loopback: what operators and callers see."""

import json
import re
import signal
import xml.dom.minidom
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from support.command import Command
from support.in_process import InProcess
from support.polling import eventually
from support.ranks import Ranks
from support.served import Served, free_port
from wiresum import InputError
from wiresum.controller.client import Client
from wiresum.controller.server.sessions import _Session
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.identity import make_identity
from wiresum.rpc.limits import PROTOCOL

COUNT = 200_000


@pytest.fixture(autouse=True)
def without_shared_memory(monkeypatch):
    monkeypatch.setenv("WIRESUM_SHARED_MEMORY", "0")


@pytest.fixture(scope="module")
def served():
    with Command() as command:
        yield Served(command, "--listen", "127.0.0.1:0", "--slots", 16)


@pytest.fixture
def client(served):
    with Client(served.operator) as connected:
        yield connected


@pytest.fixture
def stub(served):
    with open_channel(served.controller) as channel:
        yield ControllerStub(channel)


def sums_on_servers(ranks):
    before = ranks.total("chunks_in_switch")
    inputs = [np.arange(COUNT, dtype=np.int32) + rank for rank in range(ranks.size)]
    assert np.array_equal(ranks.allreduce(inputs), sum(inputs))
    return ranks.total("chunks_in_switch") > before


def join(stub, job, rank, size):
    """A rank with no engine, at a port of loopback to which nothing is ever sent."""
    peer = pb.Peer(host=f"node{rank}", ip="127.0.0.1", udp_port=rank + 1)
    request = pb.JoinRequest(job=job, rank=rank, size=size, peer=peer, protocol=PROTOCOL)
    return stub.Join(request, timeout=60)


def failure_of(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code(), raised.value.details()


def test_two_sites_are_told_their_routes_and_shown_to_the_operator(served, stub, client):
    streams = [join(stub, "apart", rank, 4) for rank in range(4)]
    firsts = [next(u for u in stream if u.HasField("admission")) for stream in streams]
    (key,) = {first.directory.key for first in firsts}
    (server,) = firsts[0].routes.servers
    assert (len(key), len(server.key), server.HasField("site")) == (16, 16, False)
    for rank, first in enumerate(firsts):
        times = {other: 0.0001 if other // 2 == rank // 2 else 0.04 for other in range(4)}
        lease = pb.Lease(epoch=first.admission.epoch, rank=rank)
        servers = {server.number: times[3]}
        stub.ReportPaths(pb.PathReport(lease=lease, ranks=times, servers=servers), timeout=30)
    update = next(u for u in streams[0] if any(s.HasField("site") for s in u.routes.servers))
    assert (list(update.routes.sites), update.routes.servers[0].site) == ([0, 0, 1, 1], 1)
    assert not update.HasField("directory")

    name, env = served.servers[0]["name"], served.as_operator()
    assert [(h.name, h.jobs) for h in client.fabric().hosts] == [
        (f"node{rank}", ("apart",)) for rank in range(4)
    ]
    with InProcess() as wiresum:
        jobs = wiresum.output("jobs", env=env)
        assert "Jobs on a routed network" in jobs
        assert re.search(r"apart +running +switch +4/4 +2 +1 +0 +512 +16 ", jobs), jobs
        drawing = " ".join(wiresum.output("tree", "apart", env=env).split())
        sites = rf"site 1 of 2 no server the workers sum .*node1 .*site 2 of 2 {name} may hold 16"
        assert re.search(sites, drawing), drawing
        picture = wiresum.output("tree", "apart", "--format", "svg", env=env)
        assert xml.dom.minidom.parseString(picture).toxml().count('class="host"') == 4
        assert wiresum.output("tree", "apart", "--format", "dot", env=env).count("->") == 4
        sites = json.loads(wiresum.output("tree", "apart", "--json", env=env))["sites"]
        assert [site["servers"] for site in sites] == [[], [name]]
        assert re.search(rf"server +job.*\n{name} +apart", wiresum.output("slots", env=env))
        assert f"server {name} joined at 127.0.0.1:" in wiresum.output("events", env=env)
    with pytest.raises(InputError, match="no tree to preview"):
        client.preview(2)
    for stream in streams:
        stream.cancel()
    eventually(lambda: not client.slots()[0].jobs)


def test_a_process_that_reads_late_still_gets_its_routes():
    session = _Session()
    session.tell(1, pb.MemberUpdate(routes=pb.Routes(sites=b"\0\1")))
    session.tell(1, pb.MemberUpdate(slots=5))
    assert session.unsent.updates[1] == pb.MemberUpdate(routes=pb.Routes(sites=b"\0\1"), slots=5)


def test_a_worker_must_give_its_address_and_its_key(stub):
    old = pb.JoinRequest(job="old", rank=0, size=1, udp_port=9, protocol=PROTOCOL)
    assert "upgrade wiresum" in failure_of(lambda: next(stub.Join(old, timeout=30)))[1]
    stream = join(stub, "keyed", 0, 1)
    lease = pb.Lease(epoch=next(stream).admission.epoch, key=b"another")
    report = pb.PathReport(lease=lease)
    assert "another process" in failure_of(lambda: stub.ReportPaths(report, timeout=30))[1]
    assert "no topology" in failure_of(lambda: stub.Locate(pb.LocateRequest(), timeout=30))[1]
    stream.cancel()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"peer": {"host": "spare", "ip": "nowhere", "udp_port": 9}}, "not an IP address"),
        ({"name": "\n"}, "cannot be called"),
        ({"p4runtime_port": 0}, "on port 0"),
        ({"certificate": b"\xff"}, "no PEM certificate"),
        ({"certificate": b""}, "no PEM certificate"),
        ({"token": "two words"}, "token must be"),
        ({"slots": 1 << 20}, "cannot have 1048576 slots"),
        ({"slots": 1, "memory": 1}, "not both"),
        ({"protocol": 1}, "upgrade wiresum on the server"),
    ],
)
def test_a_bad_server_is_refused_before_it_is_dialled(served, client, change, cause):
    request = {
        "peer": {"host": "spare", "ip": "127.0.0.1", "udp_port": 9},
        "p4runtime_port": free_port(),
        "certificate": make_identity()[1],
        "token": "token",
        "protocol": PROTOCOL,
    }
    with open_channel(served.operator) as channel:
        updates = ControllerStub(channel).Serve(pb.ServerRequest(**request | change), timeout=30)
        assert cause in failure_of(lambda: next(updates))[1]
    assert len(client.fabric().switches) == 1


def test_the_workers_token_cannot_add_a_server(stub):
    code, _ = failure_of(lambda: next(stub.Serve(pb.ServerRequest(), timeout=30)))
    assert code == grpc.StatusCode.PERMISSION_DENIED


@pytest.mark.slow
def test_a_higher_priority_preempts_on_a_server_and_a_quota_caps(served, client):
    with (
        Ranks(served, 3, name="low") as low,
        Ranks(served, 3, name="high", priority=5, quota=12) as high,
        ThreadPoolExecutor(2) as pool,
    ):

        def preemptions():
            list(pool.map(sums_on_servers, (low, high)))
            return [(e.job, e.victim) for e in client.events() if e.kind == "preemption"]

        eventually(lambda: ("high", "low") in preemptions())
        usages = {usage.job: usage for usage in client.slots()[0].jobs}
        assert (usages["high"].priority, usages["high"].quota) == (5, 12)
        assert {(link.source, link.bytes > 0) for link in client.links()} == {
            ("workers", True),
            (served.servers[0]["name"], True),
        }


@pytest.mark.slow
def test_ranks_restore_a_job_whose_state_file_is_lost(tmp_path):
    arguments = ("--listen", f"127.0.0.1:{free_port()}", "--state-dir", tmp_path)
    with Command() as wiresum:
        first = Served(wiresum, *arguments)
        with Ranks(first, 3, name="lasting") as ranks:
            eventually(lambda: sums_on_servers(ranks))
            first.stop(signal.SIGKILL)
            (state,) = tmp_path.glob("*.db")
            state.unlink()
            second = Served(wiresum, *arguments)
            with Client(second.operator) as client:
                eventually(lambda: [job for job in client.jobs() if job.servers])
                assert any("lasting was restored" in event.message for event in client.events())
            eventually(lambda: sums_on_servers(ranks))
            ranks.comms = ranks.each(lambda comm: comm.shrink())
            eventually(lambda: sums_on_servers(ranks))


@pytest.mark.slow
def test_reports_outlast_a_server_that_hangs():
    with Command() as wiresum:
        alone = Served(wiresum, "--listen", "127.0.0.1:0", "--cores", 0)
        assert "No server has joined" in wiresum.output("slots", env=alone.as_operator())
        joined = alone.join()
        with Ranks(alone, 3, name="job") as ranks, Client(alone.operator) as client:
            eventually(lambda: sums_on_servers(ranks))
            merged = client.counters("job").total("merged")
            joined.process.send_signal(signal.SIGSTOP)
            try:
                assert client.slots() == []
                assert client.counters("job").total("merged") == merged > 0
                (job,) = client.jobs()
                assert (job.algorithm, job.servers, job.slots) == ("direct", (), 0)
                assert any("it does not answer" in event.message for event in client.events())
            finally:
                joined.process.send_signal(signal.SIGCONT)
            eventually(lambda: sums_on_servers(ranks))
