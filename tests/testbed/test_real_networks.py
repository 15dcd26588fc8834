"""Jobs on machines behind routers, with what real networks throw at them."""

import json
import subprocess
import time

import pytest

from support.machines import NODES, machines, needs_machines, printed
from support.polling import eventually
from wiresum.testbed.routed import Machine, Trunk
from wiresum.testbed.routed.servers import serving

pytestmark = [needs_machines, pytest.mark.slow]

TENSOR_BYTES = 1_000_000
CALLS = 3
# With a file's name, it goes on summing until that file exists. It reports after each call.
JOB = f"""
import itertools, json, os, sys
import numpy as np
import wiresum
with wiresum.init(timeout=60) as comm:
    values = (np.arange({TENSOR_BYTES} // 4) % 251).astype(np.float32)
    for call in itertools.count():
        may_stop = call >= {CALLS} and all(map(os.path.exists, sys.argv[1:]))
        if comm.allreduce(np.array([may_stop]), "min"):
            break
        total = comm.allreduce(values * (comm.rank + 1))  # Zeros would not load the links.
        assert (total == values * sum(range(comm.size + 1))).all()
        print(json.dumps({{
            "served": comm.stats().chunks_in_switch > 0,
            "mtus": [comm._engine.path(peer)[3] for peer in range(comm.size) if peer != comm.rank],
            "sites": list(comm._membership.routing.routes.sites),
        }}), flush=True)
"""
PAIR = ["node1", "node2"]
TRIO = NODES[:3]
FAR = Machine("node2", site=1)
FAST = Machine("spare", rate=450 * 10**6)


def reports(network, ranks, **variables):
    """Each rank's last."""
    outputs = printed(network.run_ranks(ranks, ["python", "-c", JOB], variables))
    assert network.fragments() == 0
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def check_direct_and_served(network, ranks=TRIO, **variables):
    assert not reports(network, ranks, **variables)[0]["served"]
    with serving(network, ["spare"]) as servers:
        variables["WIRESUM_CONTROLLER"] = servers.controller
        assert reports(network, ranks, **variables)[0]["served"]


def test_a_narrow_hop_that_sends_no_icmp():
    with machines("node1", FAR, mtu=1500, trunk=Trunk(mtu=1400), icmp=False) as network:
        for report in reports(network, PAIR):
            assert 1280 < report["mtus"][0] <= 1400


@pytest.mark.parametrize("icmp", [True, False])
def test_the_mtu_shrinks_under_a_running_job(icmp):
    with machines("node1", FAR, mtu=1500, icmp=icmp) as network:
        stop, log = network.directory / "stop", network.directory / "log"
        with log.open("w") as output:
            ranks = [
                network.start(name, ["python", "-c", JOB, stop], env, stdout=output, stderr=output)
                for name, env in zip(PAIR, network.rank_variables(PAIR), strict=True)
            ]
        eventually(lambda: '"mtus": [1500]' in log.read_text(), explain=log.read_text)
        network.set_trunk_mtu(1280)
        eventually(lambda: log.read_text().count('"mtus": [1280]') > 4, 10, explain=log.read_text)
        stop.touch()
        assert [rank.wait(30) for rank in ranks] == [0, 0], log.read_text()
        assert network.fragments() == 0


def test_ipv6_alone_at_its_least_mtu():
    with machines(*TRIO, FAST, ipv6=True, mtu=1280) as network:
        check_direct_and_served(network)


def test_host_names_that_mean_loopback_on_their_own_machines():
    with machines(*TRIO, FAST, own_name_is_loopback=True) as network:
        assert not reports(network, TRIO, MASTER_ADDR="node1")[0]["served"]
        command = ["wiresum", "serve", "--listen", "spare:9560", "--json"]
        with network.start("spare", command, stdout=subprocess.PIPE).stdout as output:
            value = json.loads(output.readline())["controller"]
            assert reports(network, TRIO, WIRESUM_CONTROLLER=value)[0]["served"]


@pytest.mark.parametrize(
    ("choice", "used", "idle"), [("", "eth0", "eth1"), ("eth1", "eth1", "eth0")]
)
def test_machines_with_two_interfaces(choice, used, idle):
    with machines(*(Machine(name, interfaces=2) for name in PAIR)) as network:
        reports(network, PAIR, WIRESUM_INTERFACE=choice)
        for name in PAIR:
            assert network.link_bytes(name, used)[1] > CALLS * TENSOR_BYTES
            assert network.link_bytes(name, idle)[1] < TENSOR_BYTES / 10


def test_a_firewall_that_opens_only_the_ports_in_the_guide():
    with machines(*TRIO, FAST) as network:
        network.env["WIRESUM_PORTS"] = "40000-40009"
        network.firewall(
            "router0",
            "forward",
            "udp dport 40000-40009 accept",
            "tcp dport { 40000-40009, 9560, 29500 } accept",
            "tcp flags & (syn | ack) != syn accept",
            "drop",
        )
        check_direct_and_served(network, ["node1", *TRIO], MASTER_PORT="29500")


def test_blocked_udp_is_an_early_error_that_names_the_machines():
    with machines(*TRIO) as network:
        network.firewall("node3", "input", "meta l4proto udp drop")
        start = time.monotonic()
        results = network.run_ranks(TRIO, ["python", "-c", JOB])
    assert time.monotonic() < start + 40  # The job's timeout is 60 s.
    for name, result in zip(TRIO, results, strict=True):
        error = result.stderr.splitlines()[-1]
        assert result.returncode == 1
        assert all(word in error for word in (name, "node3", "UDP")), error


def test_two_sites_are_found_and_a_sum_crosses_once():
    listed = [Machine(name, site=rank % 2) for rank, name in enumerate(NODES)]
    with machines(*listed, trunk=Trunk(rate=10**7, delay=0.02)) as network:
        assert [report["sites"] for report in reports(network, NODES)] == [[0, 1, 0, 1]] * 4
        for crossed in network.link_bytes("router0", "trunk1"):
            assert 1 < crossed / (CALLS * TENSOR_BYTES) < 1.35
