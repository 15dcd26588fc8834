"""A worker's `join` against the real daemon."""

import select
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.bare_ranks import admitted
from support.polling import eventually
from wiresum import ControllerError, DeadlineError, InputError
from wiresum.joining import Settings, join
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.testbed import FabricOptions, start_fabric

DEFAULTS = {"job": "job", "timeout": 60}


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology="star:4", memory=1_000_000)) as running:
        yield running


@pytest.fixture
def enter(fabric, client):
    memberships = []

    def join_as(rank, size, **arguments):
        arguments = {**DEFAULTS, "controller": fabric.controller, **arguments}
        memberships.append(membership := join(Settings(rank=rank, size=size, **arguments)))
        return membership

    yield join_as
    for membership in memberships:
        membership.leave()
        membership.socket.close()
    eventually(lambda: not client.jobs())


def together(size, function):
    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(function, range(size)))


def test_ranks_agree_and_are_connected_to_their_gateways(fabric, client, enter):
    members = together(3, lambda rank: enter(rank, 3, window=64, quota=9, priority=2))
    (job,) = client.jobs()
    assert (job.state, job.priority, job.root) == ("running", 2, "s1")
    terms = {(m.job_id, m.epoch, m.window, m.blocks, m.slots) for m in members}
    assert terms == {(job.job_id, job.epoch, 64, 1, 9)}
    assert [(m.host, "{}:{}".format(*m.socket.getpeername())) for m in members] == [
        (host.name, host.gateway) for host in fabric.topology.hosts[:3]
    ]


def test_the_lease_keeps_slots_current(enter):
    first, _ = together(2, lambda rank: enter(rank, 2))
    alone = first.slots
    together(2, lambda rank: enter(rank, 2, job="another"))
    eventually(lambda: first.slots < alone)


def test_ranks_may_join_and_leave_again_and_again(enter):
    def repeat(rank):
        epochs = []
        for _ in range(10):
            membership = enter(rank, 3)
            membership.watch(epochs.append)
            epochs.append(membership.epoch)
            membership.leave()
        return epochs

    first, *others = together(3, repeat)
    assert others == [first, first]
    assert len(set(first)) == 10


def relay(listener, path, should_cut):
    """Carries one connection to the Unix socket at `path`."""
    with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
        far.connect(path)
        while not should_cut():
            for source in select.select([near, far], [], [], 0.02)[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(data)


def test_a_rank_whose_connection_broke_is_lost_until_it_resumes(fabric, enter):
    path = fabric.controller.removeprefix("unix:")
    reports, cuts = [], []
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(60)
        addresses = [fabric.controller, "{}:{}".format(*listener.getsockname())]
        try:
            threads.submit(relay, listener, path, lambda: cuts)
            direct, _ = together(2, lambda rank: enter(rank, 2, controller=addresses[rank]))
            direct.watch(reports.append)
            cuts.append("first")
            eventually(lambda: reports == [{1}])
            threads.submit(relay, listener, path, lambda: "second" in cuts)
            eventually(lambda: reports == [{1}, set()])
        finally:
            cuts.append("second")


def test_a_forked_child_is_silent_and_cannot_give_up_its_parents_rank(fabric, client):
    program = f"""
import os
from wiresum.joining import Settings, join
membership = join(Settings(controller={fabric.controller!r}, rank=0, size=1, **{DEFAULTS}))
if os.fork() == 0:
    membership.leave()
    os._exit(0)
os.wait()
print("forked", flush=True)
input()
membership.leave()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # From 3.12, Python itself warns of a fork in a process with threads.
    command = [sys.executable, "-P", "-W", "ignore:This process", "-c", program]
    with fabric.popen("h1", command, text=True, **pipes) as parent:
        assert parent.stdout.readline() == "forked\n"
        assert [job.ranks[0].state for job in client.jobs()] == ["live"]
        assert parent.communicate("\n", timeout=60) == ("", None)


def test_the_deadline_names_the_absent_ranks(enter):
    with pytest.raises(DeadlineError, match=r"'job' did not start within 2 s: rank 0, rank 2 did"):
        enter(1, 3, timeout=2)


@pytest.mark.parametrize(
    ("rank", "size", "arguments", "cause"),
    [
        (0, 1, {}, "rank 0 of job 'job' is already taken"),
        (1, 2, {}, "disagree on its size: rank 1 gave 2, but rank 0 gave 1"),
        (-1, 1, {}, "rank -1 is out of range"),
        (0, 1, {"priority": -1}, "priority must be from 0"),
        (0, 1, {"host": "h5"}, "no host 'h5'; its hosts are h1 to h4"),
        (0, 1, {"controller": "nowhere"}, "unix:PATH or HOST:PORT, not 'nowhere'"),
    ],
)
def test_bad_joins(enter, rank, size, arguments, cause):
    enter(0, 1)
    with pytest.raises(InputError, match=cause):
        enter(rank, size, **arguments)


def test_no_controller(enter):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unanswered.getsockname())
        with pytest.raises(ControllerError, match=f"^no controller at {address}$"):
            enter(0, 1, controller=address)


def test_an_unknown_job_is_bad_input(client):
    with pytest.raises(InputError, match="there is no job 'nobody'"):
        client.tree("nobody")


@pytest.fixture
def stub(fabric):
    with open_channel(fabric.controller) as channel:
        yield ControllerStub(channel)


def test_a_late_renewal_does_not_revive_a_dead_rank(stub, client):
    streams, leases = admitted(stub, 2)
    streams[0].cancel()
    eventually(lambda: client.jobs()[0].ranks[0].state == "gone")
    stub.Renew(leases[0], timeout=60)
    assert client.jobs()[0].ranks[0].state == "gone"
    streams[1].cancel()
    eventually(lambda: not client.jobs())


def test_requests_that_make_no_sense_are_refused(stub):
    _streams, (lease,) = admitted(stub, 1)
    ancient = pb.Lease(epoch=lease.epoch, key=lease.key, report=pb.Report(elapsed=1.7e308))
    for call, request, cause in [
        (stub.Renew, ancient, "more time than"),
        (stub.GetPlans, pb.PlanRequest(lease=lease, collective="demands"), "no 'demands'"),
        (stub.GetPlans, pb.PlanRequest(lease=lease, collective="allgather"), "one rank"),
        (stub.GetPlans, pb.PlanRequest(lease=lease, links=given(b"#" * 99, cut=5)), "damaged"),
        (stub.GetPlans, pb.PlanRequest(lease=lease, links=given(b"#" * (17 << 20))), "larger"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause):
            call(request, timeout=60)
    stub.Leave(lease, timeout=60)


@pytest.mark.parametrize(
    "damage",
    [
        {"moving": float("nan")},
        {"senders": [pb.Sender(delay=-1)]},
        {"spans": [pb.Span(signature=b"short")]},
    ],
    ids=["time", "delay", "call"],
)
def test_damaged_vitals_are_left_out_and_cost_no_lease(stub, client, damage):
    _streams, (lease,) = admitted(stub, 1)
    call = pb.Span(signature=bytes(16), calls=2)
    for vitals in (pb.Vitals(spans=[call], clock=1), pb.Vitals(**{"spans": [call]} | damage)):
        stub.Renew(pb.Lease(epoch=lease.epoch, key=lease.key, vitals=vitals), timeout=60)
    assert client.jobs()[-1].ranks[0].state == "live"
    stub.Leave(lease, timeout=60)
    batches = stub.ReadCalls(pb.Empty(), timeout=60).batches
    assert [list(batch.spans) for batch in batches if batch.epoch == lease.epoch] == [[call]]


def given(content, cut=0):
    return pb.GivenFile(name="links.yaml", deflated=zlib.compress(content)[: -cut or None])
