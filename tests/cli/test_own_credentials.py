"""A cabled fabric whose controller makes its own certificate and tokens."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.command import DEADLINE
from support.namespaces import in_new_network, needs_root
from support.polling import eventually
from wiresum.rpc.identity import Credentials

CLUSTER = """
switches: [{name: s1, kind: embedded, address: "10.9.0.2:9559"}]
hosts: [{name: a, switch: s1, port: 1, ip: 10.8.0.1, mac: "02:00:00:00:00:01"}]
"""
NETWORK = """
ip link set lo up
ip address add 10.9.0.1/32 dev lo
ip address add 10.9.0.2/32 dev lo
ip link add p1 up type veth peer name h1
"""
PROBLEM = """
import os
from wiresum.controller.client import Client
with Client(os.environ["WIRESUM_CONTROLLER"]) as client:
    (switch,) = client.fabric().switches
    print(switch.ready, switch.problem)
"""
SWITCH = ("switch", "s1", "--topology", "cluster.yaml", "--port", "1=p1")


@pytest.fixture(autouse=True)
def cluster(wiresum):
    (wiresum.folder / "cluster.yaml").write_text(CLUSTER)


def start_controller(wiresum):
    process = wiresum.start("controller", "--topology", "cluster.yaml", "--listen", "10.9.0.1:9560")
    printed = "".join(process.stdout.readline() for _ in range(5))
    assert printed.startswith("controller listening on 10.9.0.1:9560\n"), process.stderr.read()
    file = Path(printed.split()[-1])
    assert file.stat().st_mode & 0o777 == 0o600
    operator = file.read_text()
    assert operator.strip() not in printed
    return process, re.search(r"export WIRESUM_CONTROLLER=(\S+)", printed)[1], operator


def start_switch(wiresum, value):
    process = wiresum.start(*SWITCH, env={"WIRESUM_CONTROLLER": value})
    assert process.stdout.readline() == "switch s1 listening on 10.9.0.2:9559\n"
    return process


def stop(process):
    process.terminate()
    assert process.wait(DEADLINE) == 0


@needs_root
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ip"), reason="needs iproute2")
def test_a_switch_needs_only_the_operators_value_even_while_the_controller_is_down(wiresum):
    # Every client is a child process: this one's gRPC threads may be outside the namespace.
    def problem(value):
        env = wiresum.env | {"WIRESUM_CONTROLLER": value}
        command = [wiresum.python, "-c", PROBLEM]
        return subprocess.check_output(command, env=env, text=True, timeout=DEADLINE)

    def scenario():
        subprocess.run(["sh", "-ec", NETWORK], check=True)
        controller, workers, operator = start_controller(wiresum)
        stranger = start_switch(wiresum, Credentials().operator_value("10.9.0.1:9560"))
        eventually(lambda: "operator's value" in problem(workers))
        refusal = wiresum.refusal("slots", env={"WIRESUM_CONTROLLER": workers})
        assert "needs the operator's token" in refusal
        stop(stranger)
        stop(controller)

        start_switch(wiresum, operator)
        assert start_controller(wiresum)[1:] == (workers, operator)
        eventually(lambda: problem(workers) == "True \n")
        (pool,) = wiresum.json("slots", env={"WIRESUM_CONTROLLER": operator})["pools"]
        assert (pool["switch"], pool["slots"] > 0) == ("s1", True)

    in_new_network(scenario)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "needs the operator's value in WIRESUM_CONTROLLER (sudo keeps it only with -E)"),
        (Credentials().worker_value("10.9.0.1:9560"), "has the workers' value"),
    ],
    ids=["none", "workers"],
)
def test_a_switch_without_the_operators_value_says_so(in_process, wiresum, value, cause):
    arguments = ("switch", "s1", "--topology", wiresum.folder / "cluster.yaml", "--port", "1=p1")
    assert cause in in_process.refusal(*arguments, env={"WIRESUM_CONTROLLER": value})
