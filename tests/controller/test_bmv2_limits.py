"""Real controllers against a real BMv2 that has no ports, and so needs no root."""

import contextlib
import signal
import subprocess

import grpc
import pytest

from support.bare_ranks import admitted
from support.command import Command
from support.polling import eventually
from support.switches import needs_bmv2
from wiresum import p4
from wiresum.controller.client import Client
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub

pytestmark = [needs_bmv2, pytest.mark.slow]


@pytest.fixture
def start_controller(tmp_path):
    """For a switch that has three multicast nodes."""
    switch = ["simple_switch_grpc", "--no-p4", "--device-id", "1", "--", "--max-l1-entries", "3"]
    switch += ["--grpc-server-addr", f"unix:{tmp_path}/p4", "--cpu-port", str(p4.CPU_PORT)]
    (tmp_path / "t.yaml").write_text(
        f"switches: [{{name: s1, address: 'unix:{tmp_path}/p4'}}]\n"
        "hosts: [{name: h1, switch: s1, gateway: '127.0.0.1:9'}]\n"
    )
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(switch, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        wiresum = stack.enter_context(Command())

        def start(name):
            files = ["--topology", tmp_path / "t.yaml", "--state", tmp_path / f"{name}.db"]
            controller = wiresum.start("controller", *files, "--listen", "127.0.0.1:0")
            stack.callback(controller.kill)
            address = controller.stdout.readline().split()[-1]
            return controller, stack.enter_context(Client(address, timeout=60))

        yield start


def test_a_job_too_many_is_refused_with_the_cause(start_controller):
    _, client = start_controller("only")
    with open_channel(client.address) as channel:
        stub = ControllerStub(channel)
        _streams, leases = admitted(stub, 2, "first")
        with pytest.raises(grpc.RpcError, match="s1 is out of multicast groups or nodes"):
            admitted(stub, 2, "second")
        assert client.fabric().ready
        assert [job.name for job in client.jobs()] == ["first"]
        for lease in leases:
            stub.Leave(lease, timeout=60)
        assert len(admitted(stub, 3, "third")[1]) == 3


def test_a_replacement_takes_over_from_a_frozen_controller(start_controller):
    def problem(client):
        return client.fabric().switches[0].problem

    frozen, old = start_controller("old")
    old.wait_ready(60)
    frozen.send_signal(signal.SIGSTOP)
    _, new = start_controller("new")
    eventually(lambda: problem(new) == "another controller is its primary")
    new.wait_ready(60)
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: problem(old) == "another controller is its primary")
    assert new.fabric().ready
