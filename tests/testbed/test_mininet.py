import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.testbeds import leftovers, needs_bmv2, needs_mininet, private_tmpdir
from wiresum.controller.topology import load_topology
from wiresum.testbed import FabricOptions, attach, start_fabric
from wiresum.testbed.network import enter_namespace
from wiresum.testbed.network.mininet import MininetNetwork
from wiresum.testbed.processes.children import Children

SERVER = """
import socket
socket.setdefaulttimeout(60)
server = socket.create_server(("10.0.0.2", 5000))
print(flush=True)
print(len(server.accept()[0].makefile("rb").read()))
"""
CLIENT = """
import socket
socket.setdefaulttimeout(60)
ping = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
ping.sendto(bytes.fromhex("0800f7ff00000000"), ("10.0.0.2", 0))
print("reply from", ping.recvfrom(100)[1][0])
socket.create_connection(("10.0.0.2", 5000)).sendall(bytes(300_000))
"""
# The two hosts are on different leaves, so each datagram crosses four links.
SENDER = """
import contextlib, socket, time
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for _ in range(1000):
    with contextlib.suppress(OSError):
        sender.sendto(b"x", ("10.0.0.2", 5000))
    time.sleep(0.0005)
"""
RECEIVER = """
import contextlib, socket
receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
receiver.bind(("10.0.0.2", 5000))
print(flush=True)
count, _ = 0, input()
receiver.settimeout(0.5)
with contextlib.suppress(TimeoutError):
    while receiver.recv(1):
        count += 1
print(count)
"""
SWITCHES = [
    pytest.param("embedded", marks=needs_mininet),
    pytest.param("bmv2", marks=[needs_bmv2, pytest.mark.slow]),
]


def start(testbed, host, *command):
    return testbed.popen(host, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def python(testbed, host, script):
    return start(testbed, host, sys.executable, "-c", script)


def machine_state():
    sysctls = ["net/core/rmem_max", "net/core/netdev_max_backlog", "kernel/pty/max"]
    paths = [Path("/proc/sys", name) for name in sysctls]
    return socket.if_nameindex(), [path.read_text() for path in paths if path.exists()]


@pytest.mark.parametrize("switch", SWITCHES)
def test_hosts_ping_and_use_tcp_over_shaped_jumbo_links(switch):
    options = FabricOptions(
        topology="leafspine:1,2,1", fabric="mininet", switch=switch, rate=10**8, mtu=9000
    )
    before = machine_state()
    with private_tmpdir() as tmpdir:
        with start_fabric(options) as fabric, attach(fabric.controller) as attached:
            server = python(fabric, "h2", SERVER)
            server.stdout.readline()
            assert python(attached, "h1", CLIENT).communicate()[0] == "reply from 10.0.0.2\n"
            assert server.communicate()[0] == "300000\n"
            qdiscs = start(fabric, "h1", "tc", "-json", "qdisc", "show", "dev", "eth0")
            assert json.loads(qdiscs.communicate()[0])[0]["options"]["rate"] * 8 == 10**8
            assert machine_state() == before
        assert not leftovers(tmpdir)


@pytest.mark.parametrize("switch", SWITCHES)
def test_loss_applies_once_to_each_link(switch):
    options = FabricOptions(topology="leafspine:1,2,1", fabric="mininet", switch=switch, loss=0.3)
    with start_fabric(options) as fabric:
        receiver = python(fabric, "h2", RECEIVER)
        receiver.stdout.readline()
        python(fabric, "h1", SENDER).communicate()
        received = int(receiver.communicate("\n")[0])
    # Four links pass 240 on average, with a deviation of 14; three pass 343 and five 168.
    assert 185 < received < 300


@needs_mininet
def test_the_network_works_around_a_kernel_bridge():
    with Children() as children:
        network = MininetNetwork(load_topology("star:2"), children)
        try:
            network.shape_switch_ports()
            lines = ["link add name bridge1 up type bridge"]
            lines += [f"link set {network.wire('s1', n).name} master bridge1" for n in (1, 2)]
            command = [*enter_namespace(network.switch_namespace), "ip", "-batch", "-"]
            subprocess.run(command, input="\n".join(lines), text=True, check=True)
            h1, h2 = (
                [*enter_namespace(pid), sys.executable, "-c"]
                for pid in network.host_namespaces.values()
            )
            server = children.start([*h2, SERVER], stdout=subprocess.PIPE)
            server.stdout.readline()
            subprocess.run([*h1, CLIENT], check=True)
            assert server.communicate()[0] == b"300000\n"
        finally:
            network.close()
