"""Bursts of datagrams that cross a veth in one piece are still single frames to the program."""

import hashlib
import subprocess
import sys

import pytest

from support.testbeds import needs_mininet
from wiresum.testbed import FabricOptions, start_fabric

pytestmark = needs_mininet

# Each burst ends in a short datagram of odd length. The last is sent alone, with a checksum.
SENDER = """
import socket, sys
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_IP, 10, 2)  # IP_MTU_DISCOVER: never fragment
sender.setsockopt(socket.IPPROTO_UDP, 103, 1000)  # UDP_SEGMENT
for length in (1001, 40_007, 60_001, 333):
    sender.sendto((bytes(range(251)) * 250)[:length], (sys.argv[1], 5000))
"""
RECEIVER = """
import hashlib, socket, sys
receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
receiver.bind((sys.argv[1], 5000))
receiver.settimeout(60)
print(flush=True)
for _ in range(int(sys.argv[2])):
    print(hashlib.sha256(receiver.recv(65535)).hexdigest())
"""
TCP_SERVER = """
import socket
socket.setdefaulttimeout(60)
server = socket.create_server(("10.0.0.2", 5000))
print(flush=True)
print(len(server.accept()[0].makefile("rb").read()))
"""
TCP_CLIENT = (
    "import socket; socket.create_connection(('10.0.0.2', 5000), 60).sendall(bytes(300_001))"
)
TOPOLOGY = """
version: 1
switches: [left, right]
links: [{a: left, b: right}]
hosts:
  - {name: h1, switch: left}
  - {name: h2, switch: right}
  - {name: slow, switch: right, rate: 100mbit}
"""


@pytest.fixture(scope="module")
def fabric(tmp_path_factory):
    path = tmp_path_factory.mktemp("offload") / "topology.yaml"
    path.write_text(TOPOLOGY)
    with start_fabric(FabricOptions(topology=path, fabric="mininet")) as fabric:
        yield fabric


def python(fabric, host, script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return fabric.popen(host, command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("host", ["h2", "slow"])
def test_a_burst_arrives_as_its_datagrams_with_or_without_offloads(fabric, host):
    bursts = [(bytes(range(251)) * 250)[:length] for length in (1001, 40_007, 60_001, 333)]
    datagrams = [burst[at : at + 1000] for burst in bursts for at in range(0, len(burst), 1000)]
    receiver = python(fabric, host, RECEIVER, fabric.address_of(host), len(datagrams))
    receiver.stdout.readline()
    python(fabric, "h1", SENDER, fabric.address_of(host)).communicate()
    assert receiver.communicate()[0].split() == [hashlib.sha256(d).hexdigest() for d in datagrams]


def test_the_switch_finishes_tcp_s_checksums(fabric):
    server = python(fabric, "h2", TCP_SERVER)
    server.stdout.readline()
    python(fabric, "h1", TCP_CLIENT).communicate()
    assert server.communicate()[0] == "300001\n"
