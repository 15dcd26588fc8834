"""Small MTUs, firewalls and other settings of real hosts, in Mininet's namespaces."""

import contextlib
import errno
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wiresum
from support.polling import eventually
from support.testbeds import needs_mininet
from wiresum.testbed import FabricOptions, doctor, start_fabric
from wiresum.testbed.network import HOST_INTERFACE, enter_namespace
from wiresum.testbed.network.entering import open_inside

pytestmark = needs_mininet
needs_nftables = pytest.mark.skipif(not doctor.nftables_check().ok, reason="needs nft")
HOSTS = ("h1", "h3")


@pytest.fixture(scope="module")
def network():
    with start_fabric(FabricOptions(topology="leafspine:1,2,2", fabric="mininet", rate=10**8)) as f:
        yield f


@contextlib.contextmanager
def changed(namespace, change, undo):
    subprocess.run([*enter_namespace(namespace), "sh", "-ec", change], check=True)
    try:
        yield
    finally:
        subprocess.run([*enter_namespace(namespace), "sh", "-ec", undo], check=True)


def small_mtu(namespace, interface):
    return changed(namespace, *(f"ip link set {interface} mtu {mtu}" for mtu in (1400, 1500)))


def small_port(network, switch, port):
    return small_mtu(network._network.switch_namespace, network._network.wire(switch, port).name)


def firewall(network, host):
    chain = "chain out { type filter hook output priority 0; policy drop; }"
    change = f"echo 'table ip test {{\n{chain}\n}}' | nft -f -"
    return changed(network.host_namespaces[host], change, "nft delete table ip test")


def together(function, arguments):
    """What each call returned or raised."""
    with ThreadPoolExecutor(len(arguments)) as threads:
        calls = [threads.submit(function, argument) for argument in arguments]
    return [call.exception() or call.result() for call in calls]


@pytest.fixture
def start(network):
    """Calls `init` on two hosts, neither of which is told its name."""
    outcomes = []

    def init_all(timeout=60):
        def init(rank):
            options = {"controller": network.controller, "job": job, "timeout": timeout}
            pid = network.host_namespaces[HOSTS[rank]]
            return open_inside(pid, lambda: wiresum.init(rank=rank, size=len(HOSTS), **options))

        job = f"test-{uuid.uuid4().hex[:8]}"
        outcomes.extend(together(init, range(len(HOSTS))))
        return outcomes

    yield init_all
    together(lambda outcome: isinstance(outcome, Exception) or outcome.close(), outcomes or [0])


def add(comm):
    return float(comm.allreduce(np.ones(5000, "f4"))[-1])


def test_the_proof_shows_in_no_counter(start):
    comms = start()
    assert [(c.stats().packets_sent, c.stats().packets_received) for c in comms] == [(0, 0)] * 2


def test_a_small_mtu_at_a_workers_interface_is_named_to_all(network, start):
    with small_mtu(network.host_namespaces["h3"], HOST_INTERFACE):
        other, error = start()
    assert isinstance(error, wiresum.InputError)
    assert "MTU is too small at the interface of host h3 (EMSGSIZE" in str(error)
    assert "1,500 bytes" in str(error)
    if not isinstance(other, Exception):
        (other,) = together(add, [other])
    assert "MTU" in str(other)


def test_a_small_mtu_at_the_switchs_end_of_a_hosts_link(network, start):
    host = network.topology.host_by_name["h1"]
    with small_port(network, host.switch, host.port):
        error, _ = start()
    assert "MTU is too small between host h1 and its switch" in str(error)


def test_a_small_mtu_between_switches(network, start):
    link = network.topology.links[0]
    with small_port(network, link.a, link.a_port):
        errors = [str(outcome) for outcome in start() if isinstance(outcome, wiresum.InputError)]
    assert errors
    assert all(
        "MTU is too small" in error and "beyond this host's own" in error for error in errors
    )


def test_an_mtu_that_shrinks_later_ends_the_job_long_before_its_timeout(network, start):
    comms = start(timeout=100)
    with small_mtu(network.host_namespaces["h3"], HOST_INTERFACE):
        other, error = together(add, comms)
    assert "rank 1 found an MTU too small for full-size packets (EMSGSIZE" in str(error)
    assert isinstance(other, wiresum.PeerError)
    assert "rank 1 found an MTU too small" in str(other)


@needs_nftables
def test_a_firewall_is_named_by_init(network, start):
    with firewall(network, "h1"):
        error, _ = start()
    assert "host h1 cannot send to the fabric: EPERM" in str(error)


@needs_nftables
def test_an_error_that_passes_ends_nothing(network, start):
    comms = start()
    with firewall(network, "h1"):
        works = [comm.iallreduce(np.ones(5000, "f4")) for comm in comms]
        assert eventually(lambda: comms[0]._engine.socket_error() == errno.EPERM)
        time.sleep(0.2)
    assert [work.wait()[-1] for work in works] == [2, 2]
    assert comms[0]._engine.socket_error() == 0


def test_an_error_that_lasts_is_named_by_the_timeout(network, start):
    comms = start()
    for comm in comms:
        comm._set_timeout(1)
    rule = f"to {network.topology.service_ip} unreachable"
    with changed(network.host_namespaces["h1"], f"ip rule add {rule}", f"ip rule del {rule}"):
        error, _ = together(add, comms)
    assert isinstance(error, wiresum.DeadlineError)
    assert "timed out: the kernel reports ENETUNREACH" in str(error)


def test_each_machine_finds_its_own_host_though_it_may_bind_any_address(network, start):
    settings = (f"echo {value} > /proc/sys/net/ipv4/ip_nonlocal_bind" for value in (1, 0))
    with changed(network.host_namespaces["h3"], *settings):
        comms = start()
    assert [comm._membership.host for comm in comms] == list(HOSTS)
    assert together(add, comms) == [2, 2]
