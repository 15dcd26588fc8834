import os
import shutil
import signal

import pytest

from support.command import DEADLINE
from wiresum.controller.client import Client

CLUSTER = """
switches: [{{name: s1, kind: embedded, address: "unix:{folder}/s1.sock"}}]
hosts: [{{name: a, switch: s1, port: 1}}, {{name: b, switch: s1, port: 2}}]
"""
CABLES = 'for n in 1 2; do ip link add p$n up type veth peer name h$n || exit; done; exec "$@"'


@pytest.fixture
def controller(wiresum):
    (wiresum.folder / "cluster.yaml").write_text(CLUSTER.format(folder=wiresum.runtime))
    address = f"unix:{wiresum.runtime}/controller.sock"
    wiresum.env["WIRESUM_CONTROLLER"] = address
    process = wiresum.start(
        "controller", "--topology", "cluster.yaml", "--listen", address, "--slots", 7
    )
    assert process.stdout.readline() == f"controller listening on {address}\n"
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_controller_starts_before_its_switches_and_ends_cleanly(wiresum, controller, number):
    assert "not ready" in wiresum.output("slots")
    controller.send_signal(number)
    assert controller.wait(DEADLINE) == 0
    assert wiresum.files_left() == []


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_the_controller_programs_a_switch_on_real_interfaces(wiresum, controller):
    switch = wiresum.start(
        *("switch", "s1", "--topology", "cluster.yaml", "--port", "1=p1", "--port", "2=p2"),
        prefix=["unshare", "--net", "sh", "-c", CABLES, "sh"],
    )
    assert switch.stdout.readline().startswith("switch s1 listening on unix:")
    with Client(wiresum.env["WIRESUM_CONTROLLER"]) as client:
        client.wait_ready(DEADLINE)
    report = wiresum.json("slots")
    assert (report["switch"], report["pools"][0]["slots"]) == ("embedded", 7)
    switch.terminate()
    assert switch.wait(DEADLINE) == 0
