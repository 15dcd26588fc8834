"""Topologies that leave their hosts to be learned, and what the control plane makes of them."""

import asyncio
import contextlib
from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from support.planes import admit, all_entries, finish
from wiresum import InputError
from wiresum.controller.core.learning import Sighting
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Receipt, Signer
from wiresum.controller.core.snapshots import save_job
from wiresum.controller.server.locating import Locator
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology
from wiresum.controller.topology.files import load_cluster
from wiresum.rpc import controller_pb2 as pb

ONE_SWITCH = "learn: true\nservice_ip: 10.8.0.250\nswitches: [tor]\n"
TWO_SWITCHES = ONE_SWITCH.replace("[tor]", "[tor, far]") + (
    "links: [{a: tor, a_port: 9, b: far, b_port: 9}]\n"
)


@pytest.fixture
def load(tmp_path):
    def loaded(text, reader=load_cluster):
        (tmp_path / "cluster.yaml").write_text(text)
        return reader(tmp_path / "cluster.yaml")

    return loaded


def plane_of(topology):
    return ControlPlane(topology, wall_clock=1e9)


def seen(number, hostname=None, **changes):
    sighting = Sighting(
        hostname=hostname or f"node{number}",
        chosen_name=None,
        ip=IPv4Address(f"10.8.0.{number}"),
        mac=f"02:00:00:00:08:{number:02x}",
        end=("tor", number),
    )
    return replace(sighting, **changes)


def names(plane):
    return [host.name for host in plane.topology.hosts]


def test_learned_hosts_are_programmed_as_listed_ones_are(load):
    plane = plane_of(load(TWO_SWITCHES))
    plane.learn(seen(1))
    plane.learn(seen(2, end=("far", 7)))
    listed = TWO_SWITCHES.replace("true", "false") + (
        "hosts:\n"
        "  - {name: node1, switch: tor, port: 1, ip: 10.8.0.1, mac: 02:00:00:00:08:01}\n"
        "  - {name: node2, switch: far, port: 7, ip: 10.8.0.2, mac: 02:00:00:00:08:02}\n"
    )
    other = plane_of(load(listed, load_topology))
    for each in (plane, other):
        admit(each, ["node1", "node2"])
    assert all_entries(plane) == all_entries(other)


def test_without_the_key_a_file_assigns_what_it_leaves_out(load):
    plane = plane_of(load("switches: [tor]\nhosts: [{name: a, switch: tor}]\n"))
    (host,) = plane.topology.hosts
    assert (host.port, str(host.ip), host.mac) == (1, "10.0.0.1", "02:00:00:00:00:01")
    with pytest.raises(InputError, match="none is learned"):
        plane.learn(seen(2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learn: true\nswitches: [tor]\n", "the key 'service_ip' is missing"),
        (ONE_SWITCH.replace("true", "maybe"), ":1: learn: expected true or false"),
        (ONE_SWITCH + "hosts: [a, a]", "the name a is used twice"),
        (ONE_SWITCH + "hosts: [{name: a, switch: top}]", "did you mean 'tor'"),
        (ONE_SWITCH + "hosts: [{name: a, port: 1}, {name: b, port: 1}]", "port 1 of tor is used"),
        (ONE_SWITCH + "hosts: [{name: a, gateway: '127.0.0.1:9'}]", "none can have a gateway"),
        (TWO_SWITCHES + "hosts: [{name: a, port: 1}]", "a port needs its 'switch'"),
        (TWO_SWITCHES.replace("a_port: 9, ", ""), ":4: links.0.: only hosts are learned"),
        (ONE_SWITCH.replace("[tor]", "[tor, far]"), "switch far is cut off"),
    ],
)
def test_a_faulty_file_is_explained(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_testbeds_and_planners_refuse_a_file_that_lacks_its_hosts(load):
    with pytest.raises(InputError, match=":1: learn: only a real cluster's controller"):
        load(ONE_SWITCH, load_topology)


@pytest.mark.parametrize(
    "entry",
    [
        "name: node1",
        "name: big, ip: 10.8.0.1",
        "name: big, mac: 020000000801",
        "name: big, port: 1",
    ],
)
def test_an_entry_is_recognised_by_whatever_it_gives(load, entry):
    plane = plane_of(load(ONE_SWITCH + f"hosts: [{{{entry}, rate: 1gbit}}]"))
    assert plane.learn(seen(2)).rate is None
    host = plane.learn(seen(1, "node1.lab.example"))
    assert (host.name, host.rate) == (plane.declared.awaited[0].name, 10**9)
    assert plane.topology.hosts[1] == host


@pytest.mark.parametrize(
    ("sighting", "message"),
    [
        (seen(2, "part"), "its port is 2, but the file gives 3"),
        (seen(2, ip=IPv4Address("10.8.0.250")), "belongs to service_ip"),
        (seen(2, mac="02:00:00:00:08:01"), "MAC address .* belongs to host whole"),
        (seen(2, end=("tor", 9)), "port 9 of tor belongs to a link"),
        (seen(3, chosen_name="other"), "port 3 of tor belongs to host part"),
        (seen(2, chosen_name="far"), "the name far belongs to a switch"),
    ],
)
def test_the_file_wins_over_a_machine(load, sighting, message):
    hosts = (
        "hosts:\n  - {name: part, switch: tor, port: 3}\n"
        "  - {name: whole, switch: tor, port: 1, ip: 10.8.0.1, mac: 020000000801}\n"
    )
    plane = plane_of(load(TWO_SWITCHES + hosts))
    with pytest.raises(InputError, match=message):
        plane.learn(sighting)
    assert names(plane) == ["whole"]


def test_machines_of_one_name_keep_their_labels(load):
    plane = plane_of(load(ONE_SWITCH))
    for _ in range(2):
        assert [plane.learn(seen(n, "vm")).name for n in (1, 2)] == ["vm", "vm-10.8.0.2"]


def test_a_host_may_be_recabled_or_replaced_unless_a_job_runs_on_it(load):
    plane = plane_of(load(ONE_SWITCH))
    hosts = [plane.learn(seen(number)).name for number in (1, 2)]
    job = admit(plane, hosts, "busy")
    plane.learn(seen(3))
    assert job.hosts == plane.topology.hosts[:2]
    for thief in (seen(1, end=("tor", 5)), seen(5, ip=seen(1).ip), seen(5, chosen_name="node1")):
        with pytest.raises(InputError, match=r"clashes with host node1 .* job 'busy' runs"):
            plane.learn(thief)
    finish(plane, job)
    assert plane.learn(seen(1, end=("tor", 2))).port == 2
    assert plane.learn(seen(3, mac="02:00:00:00:00:33")).name == "node3"
    assert names(plane) == ["node1", "node3"]


def test_a_reload_keeps_the_learned_hosts_that_still_fit(load):
    plane = plane_of(load(ONE_SWITCH))
    for number in (1, 2, 3):
        plane.learn(seen(number))
    job = admit(plane, ["node1"], "busy")
    with pytest.raises(InputError, match="job 'busy' needs host node1"):
        plane.set_topology(load(ONE_SWITCH + "hosts: [{name: other, port: 1}]"))
    assert names(plane) == ["node1", "node2", "node3"]
    plane.set_topology(load(ONE_SWITCH + "hosts: [{name: node1, rate: 1gbit}, {name: x, port: 2}]"))
    assert (names(plane), job.hosts[0].rate) == (["node1", "node3"], 10**9)


def test_learned_hosts_outlive_the_controller(load, tmp_path):
    def restarted():
        plane = plane_of(load(ONE_SWITCH))
        file = stack.enter_context(contextlib.closing(StateFile(tmp_path / "state.db")))
        return plane, Checkpointer(plane, file)

    with contextlib.ExitStack() as stack:
        plane, checkpointer = restarted()
        job = admit(plane, [plane.learn(seen(number)).name for number in (1, 2)])
        plane.learn(seen(3))
        checkpointer.save([job])
    with contextlib.ExitStack() as stack:
        assert all_entries(restarted()[0]) == all_entries(plane)

    receipt = Signer(None).sign(Receipt(save_job(job, "standard", 0, plane.learned), 0))
    forgetful = plane_of(load(ONE_SWITCH))
    restored = forgetful.restore_job(Signer(None).read(receipt).job, now=0, wall_clock=0)
    assert restored.hosts == job.hosts == forgetful.topology.hosts


def test_a_proof_holds_only_for_its_own_port_and_addresses(load):
    frames = {}

    class Switch:
        name, ready = "tor", True
        connection = property(lambda self: self)

        async def send_frame(self, port, frame):
            frames[port] = frame

        async def ask(self, *question, **details):
            return {}

    locator = Locator(plane_of(load(TWO_SWITCHES)), {"tor": Switch()})
    peer = {"host": "node1", "ip": "10.8.0.1", "udp_port": 9}
    request = {"peer": peer, "mac": seen(1).mac}
    asyncio.run(locator.search(pb.LocateRequest(**request)))
    assert frames.keys() == set(range(1, 33)) - {9}
    proof = frames[1][42:]
    assert locator.sighting(pb.LocateRequest(**request, proof=proof)) == seen(1)
    for change in (
        {"proof": proof.replace(b"tor 1", b"tor 2")},
        {"proof": b"\xff \xb2 "},
        {"mac": seen(2).mac},
        {"peer": peer | {"ip": "10.8.0.2"}},
    ):
        assert locator.sighting(pb.LocateRequest(**request | {"proof": proof} | change)) is None
    for change in ({"mac": "ff:ff:ff:ff:ff:ff"}, {"peer": peer | {"ip": "::1"}}):
        with pytest.raises(InputError, match="cannot be on the fabric"):
            locator.sighting(pb.LocateRequest(**request | change))
