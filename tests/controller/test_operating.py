"""A real controller that cannot write, has lost its state, or is told to reload."""

import contextlib
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest

from support.bare_ranks import admitted
from support.polling import eventually
from support.ranks import Ranks
from support.trainer import Trainers
from wiresum import ControllerError, init
from wiresum.controller.client import Client
from wiresum.controller.core.receipts import Signer
from wiresum.controller.topology import write_topology
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.testbed import FabricOptions, start_fabric


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:2,2,2")) as running:
        yield running


@pytest.fixture
def stub(fabric, client):
    with open_channel(fabric.controller) as channel:
        yield ControllerStub(channel)
    eventually(lambda: not ask(fabric, Client.jobs))


def ask(fabric, question):
    with Client(fabric.controller, timeout=60) as client:
        return question(client)


def controller_process(fabric):
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in fabric.process_ids()}
    return next(pid for pid, command in commands.items() if b"wiresum.controller" in command)


def restart(fabric, *, losing_state):
    fabric.kill_controller()
    if losing_state:
        (fabric.directory / "controller.db").unlink()
    fabric.start_controller()
    fabric.wait_ready()


def log(fabric):
    return (fabric.directory / "controller.log").read_text()


@contextlib.contextmanager
def unable_to_write(fabric):
    process = controller_process(fabric)
    before = resource.prlimit(process, resource.RLIMIT_FSIZE)
    resource.prlimit(process, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(process, resource.RLIMIT_FSIZE, before)


def test_what_cannot_be_stored_is_refused_until_it_can(fabric, client):
    cause = r"cannot write .*controller\.db"

    def join(rank):
        return init(controller=fabric.controller, job="late", rank=rank, size=2, timeout=60)

    with Ranks(fabric, 2, priority=1) as ranks, ThreadPoolExecutor() as threads:
        for first_failure in ("admission", "priority"):
            early = threads.submit(join, 0)
            eventually(lambda: len(client.jobs()) == 2)
            with unable_to_write(fabric):
                if first_failure == "priority":
                    with pytest.raises(ControllerError, match=cause):
                        client.set_priority(ranks.name, 7)
                for call in threads.submit(join, 1), early:
                    with pytest.raises(ControllerError, match=cause):
                        call.result()
                assert [job.priority for job in client.jobs()] == [1]
                assert ranks.allreduce([np.ones(9)] * 2)[0] == 2
            with Ranks(fabric, 2, name="late"):
                pass
        client.set_priority(ranks.name, 9)
        restart(fabric, losing_state=False)
        assert [job.priority for job in ask(fabric, Client.jobs)] == [9]


@pytest.mark.slow
def test_a_job_outlives_the_state_file(fabric):
    with Trainers(fabric, "orphan", ["h1", "h3"]) as job:
        job.advance()
        (before,) = ask(fabric, Client.jobs)
        restart(fabric, losing_state=True)
        job.advance()
        (after,) = ask(fabric, Client.jobs)
        assert (after.name, after.job_id, after.epoch) == ("orphan", before.job_id, before.epoch)
        assert job.finish()["steps"] > 2


@pytest.mark.slow
def test_a_suspended_job_is_given_up_by_a_new_controller_and_goes_on(fabric):
    with Trainers(fabric, "suspended", ["h1", "h3"]) as job:
        job.advance()
        for process in job.processes:
            process.send_signal(signal.SIGSTOP)
        ask(fabric, lambda client: client.set_priority("suspended", 5))
        restart(fabric, losing_state=False)
        eventually(lambda: not ask(fabric, Client.jobs))
        for process in job.processes:
            process.send_signal(signal.SIGCONT)
        job.advance()
        assert [status.priority for status in ask(fabric, Client.jobs)] == [5]
        assert job.finish()["steps"] > 2
    told = [event.message for event in ask(fabric, Client.events) if event.job == "suspended"]
    assert "rank 0, rank 1 of suspended fell silent" in told
    assert not [message for message in told if "died" in message]


def resume(stub, lease, **changes):
    fields = {field.name: value for field, value in lease.ListFields()} | changes
    stream = stub.Resume(pb.Lease(**fields), timeout=60, wait_for_ready=True)
    return stream, next(stream)


def test_only_its_own_ranks_restore_a_job_and_late_ones_may(fabric, stub):
    restart(fabric, losing_state=True)  # So that both controllers would begin at the same job id.
    _streams, leases = admitted(stub, 2, "forgotten")
    (before,) = ask(fabric, Client.jobs)
    restart(fabric, losing_state=True)
    assert f"removed an unknown job (id 1, epoch {before.epoch}) from switch leaf1" in log(fabric)
    for changes, cause in [
        ({"key": leases[1].key}, "belongs to another process"),
        ({"epoch": before.epoch + 1}, "holds no lease"),
        ({"rank": 2}, "holds no lease"),
        ({"receipt": leases[0].receipt[:-1]}, "was not signed"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause):
            resume(stub, leases[0], **changes)
    assert ask(fabric, Client.jobs) == []
    _others, (other, _) = admitted(stub, 2, "newcomer")
    assert other.epoch != before.epoch
    _stream, update = resume(stub, leases[0])
    assert (update.admission.job_id, update.admission.epoch) == (before.job_id, before.epoch)
    assert (update.lost, update.admission.window) == ([], before.window)
    assert "forgotten was restored by rank 0" in [e.message for e in ask(fabric, Client.events)]
    stub.Leave(leases[1], timeout=60)


def test_a_receipt_revives_neither_the_dead_nor_those_who_left(fabric, stub, client):
    streams, leases = admitted(stub, 2, "ended")
    stub.Leave(leases[0], timeout=60)
    streams[1].cancel()
    eventually(lambda: not client.jobs())
    assert eventually(lambda: "removed job 'ended' " in log(fabric))
    with pytest.raises(grpc.RpcError, match="holds no lease"):
        resume(stub, leases[0])
    _stream, _ = resume(stub, leases[1])
    assert [rank.state for rank in client.jobs()[0].ranks] == ["left", "live"]


def test_no_worker_can_sign_for_the_operator_or_slip_nonsense_in(stub):
    _streams, (lease, _) = admitted(stub, 2, "signed")
    receipt = Signer(None).read(lease.receipt)
    operator = Signer("the operator's token")
    assert Signer("the operator's token").read(operator.sign(receipt)) == receipt
    for forger in Signer(None), Signer("the workers' token"):
        with pytest.raises(ControllerError, match="not signed"):
            operator.read(forger.sign(receipt))
    for nonsense in ({"window": 3}, {"epoch": 0}, {"override": -1}, {"name": "\x1b"}):
        with pytest.raises(ControllerError, match="does not describe a job"):
            operator.read(operator.sign(replace(receipt, job=replace(receipt.job, **nonsense))))


def test_a_job_goes_on_while_its_spine_leaves_the_topology_and_returns(fabric):
    whole, file = fabric.topology, fabric.directory / "topology.yaml"

    def reload(content):
        before = ask(fabric, Client.events)[-1].number
        file.write_text(content) if isinstance(content, str) else write_topology(content, file)
        os.kill(controller_process(fabric), signal.SIGHUP)

        def answers():
            events = ask(fabric, lambda client: client.events(after=before))
            return [event.message for event in events if "topology was" in event.message]

        return eventually(answers)[0]

    def root():
        return ask(fabric, lambda client: client.tree("reloaded").root)

    def without(name):
        switches = tuple(switch for switch in whole.switches if switch.name != name)
        links = tuple(link for link in whole.links if name not in (link.a, link.b))
        return replace(whole, switches=switches, links=links)

    with Trainers(fabric, "reloaded", ["h1", "h3"]) as job:
        job.advance()
        first = root()
        assert "not reloaded" in reload("switches: [")
        assert "needs host h1" in reload(replace(whole, hosts=whole.hosts[1:]))
        assert ask(fabric, Client.fabric).ready
        assert reload(without(first)).endswith("(switches: 1 removed; links: 2 removed)")
        job.advance()
        assert (second := root()) != first
        assert len(ask(fabric, Client.slots)) == 3
        assert reload(without(second)).endswith("1 added, 1 removed; links: 2 added, 2 removed)")
        job.advance()
        assert root() == first
        assert reload(whole).endswith("(switches: 1 added; links: 2 added)")
        eventually(lambda: not ask(fabric, Client.fabric).faults)
        assert job.finish()["steps"] > 2
    assert "lost switch" not in log(fabric)
