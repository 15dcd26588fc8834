"""The routed testbed is what it claims to be, since other tests' verdicts rest on it."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.machines import machines, needs_machines, printed
from support.polling import eventually
from wiresum.testbed.processes.supervisor import ProcessId
from wiresum.testbed.routed import Machine, Trunk

pytestmark = needs_machines

# The far machine echoes how much it got. The near one prints its round trip and its rate.
TIMED = """
import socket, sys, time
if socket.gethostname() == "far":
    family = socket.getaddrinfo("far", 0)[0][0]
    link = socket.create_server(("", 5000), family=family).accept()[0]
    while data := link.recv(1 << 16):
        link.sendall(b"!" * data.count(b"?"))
    sys.exit()
while True:
    try:
        link = socket.create_connection(("far", 5000), 10)
        break
    except ConnectionRefusedError:
        time.sleep(0.02)
def answered(size):
    start = time.monotonic()
    link.sendall(bytes(size) + b"?")
    link.recv(1)
    return time.monotonic() - start
print([min(answered(0) for _ in range(3)), 8 * 500_000 / answered(500_000)])
"""
# Sends one large datagram that may be fragmented, and prints the path's MTU afterwards.
LARGE = """
import socket, time
link = socket.socket(type=socket.SOCK_DGRAM)
link.connect(("far", 5000))
link.send(bytes(1400))
time.sleep(0.1)
print(link.getsockopt(socket.IPPROTO_IP, 14))
"""
OWNER = """
import time
from wiresum.testbed.routed import Machine, routed_network
with routed_network([Machine("one")]) as network:
    program = network.start("one", ["sleep", "100"])
    print(network.directory, program.pid, network.pid("one"), network.pid("router0"), flush=True)
    time.sleep(100)
"""


def test_programs_run_without_privilege_under_the_machines_name():
    script = "hostname; id -u; grep CapEff /proc/self/status; python -c 'import numpy'"
    with machines("one") as network:
        (output,) = printed([network.run("one", ["sh", "-ec", script])])
    assert output.split() == ["one", "65534", "CapEff:", "0" * 16]


@pytest.mark.slow
@pytest.mark.parametrize("ipv6", [False, True])
def test_a_trunk_has_its_rate_and_delay(ipv6):
    trunk = Trunk(rate=10**7, delay=0.02)
    with machines("near", Machine("far", site=1), trunk=trunk, ipv6=ipv6) as network:
        output, _ = printed(network.run_ranks(["near", "far"], ["python", "-c", TIMED]))
        crossed, _ = network.link_bytes("router0", "trunk1")
    round_trip, rate = json.loads(output)
    assert 0.038 < round_trip < 0.06
    assert 3e6 < rate < 1e7
    assert crossed > 500_000


@pytest.mark.slow
@pytest.mark.parametrize(("icmp", "learned"), [(True, 1300), (False, 1460)])
def test_a_narrow_hop_may_be_silent_and_fragments_are_counted(icmp, learned):
    with machines("near", Machine("far", site=1), trunk=Trunk(mtu=1300), icmp=icmp) as network:
        assert printed([network.run("near", ["python", "-c", LARGE])]) == [f"{learned}\n"]
        assert network.fragments() == 0
        network.run("near", ["python", "-c", LARGE])
        assert bool(network.fragments()) == icmp


@pytest.mark.slow
def test_nothing_outlives_an_owner_that_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        directory, *pids = owner.stdout.readline().split()
        processes = [ProcessId.of(int(pid)) for pid in pids]
        assert [process.is_running() for process in processes] == [True] * 3
        owner.send_signal(signal.SIGKILL)
    assert eventually(lambda: not Path(directory).exists())
    assert not any(process.is_running() for process in processes)
