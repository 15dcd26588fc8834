"""A controller refuses by name the workers, jobs and compiled programs of another protocol."""

import asyncio
import contextlib
import hmac
import json
import shutil
import time
import zlib
from dataclasses import asdict
from pathlib import Path

import finsy
import grpc
import pytest

from support.bare_ranks import admitted
from wiresum import ControllerError, InputError, p4
from wiresum.controller.client import Client
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers.connection import Connection, SwitchAccess
from wiresum.controller.drivers.election import PrimaryWatch
from wiresum.controller.drivers.switches import Switches
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Switch, load_topology
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.softswitch.config import SwitchConfig
from wiresum.softswitch.launch import SwitchProcess
from wiresum.testbed import FabricOptions, start_fabric

SAMPLE = Path(__file__).with_name("state-version-1.db")
TOPOLOGY = load_topology("leafspine:2,2,2")
OUTDATED = "its ranks speak protocol 1, but the switches now speak protocol 2"


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology=TOPOLOGY)) as running:
        yield running


@pytest.fixture
def stub(fabric):
    with open_channel(fabric.controller) as channel:
        yield ControllerStub(channel)


@pytest.mark.parametrize(
    ("sent", "spoken", "older"), [(None, 1, "worker"), (1, 1, "worker"), (3, 3, "controller")]
)
def test_a_worker_is_refused_before_it_waits_for_others(stub, client, sent, spoken, older):
    request = pb.JoinRequest(job="other", size=2, udp_port=9, protocol=sent)
    with pytest.raises(grpc.RpcError, match=f"protocol {spoken}, but .* protocol 2: .*the {older}"):
        next(stub.Join(request, timeout=60))
    assert "other" not in [job.name for job in client.jobs()]


def as_of_protocol_1(receipt):
    """Plain JSON without the later fields, signed as by a controller that has no token."""
    document = json.loads(zlib.decompress(receipt[32:]))
    del document["job"]["protocol"]
    for member in document["job"]["members"]:
        del member["domain"]
    body = json.dumps(document).encode()
    return hmac.digest(b"", body, "sha256") + body


def test_an_upgrade_names_the_jobs_that_it_ends(fabric, stub):
    _streams, (lease, _) = admitted(stub, 2, "forgotten")
    lease.receipt = as_of_protocol_1(lease.receipt)
    fabric.kill_controller()
    shutil.copy(SAMPLE, fabric.directory / "controller.db")
    fabric.start_controller()
    with pytest.raises(grpc.RpcError, match=f"cannot restore forgotten: {OUTDATED}"):
        next(stub.Resume(lease, timeout=60, wait_for_ready=True))
    with Client(fabric.controller, timeout=60) as client:
        told = {event.job for event in client.events() if OUTDATED in event.message}
    assert told == {"a", "b'); DROP TABLE jobs; --", "forgotten"}


def test_a_stored_job_stays_refused_after_another_restart_and_then_ends(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "state.db")
    for _ in range(2):
        plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
        with contextlib.closing(StateFile(tmp_path / "state.db")) as file:
            Checkpointer(plane, file).save(plane.take_changes().records)
        with pytest.raises(ControllerError, match=f"a cannot go on: {OUTDATED}"):
            plane.renew(min(plane.jobs), 0, time.monotonic())
    now = time.monotonic()
    for seconds in range(0, 40, 2):
        plane.tick(now + seconds)
    assert plane.jobs == {}


@pytest.mark.parametrize(("stated", "protocol"), [("", 1), ('version: "3"', 3)])
def test_a_program_compiled_for_another_protocol_is_not_loaded(tmp_path, stated, protocol):
    class Recompiled(p4.Profile):
        p4info_path = tmp_path / "other.p4info.txtpb"

    ours = p4.STANDARD.p4info_path.read_text()
    Recompiled.p4info_path.write_text(ours.replace('version: "2"', stated))
    plane = ControlPlane(TOPOLOGY, wall_clock=1e9)
    plane.profile = Recompiled(**asdict(p4.STANDARD))
    with pytest.raises(InputError, match=f"speaks protocol {protocol}, but .* 2: .*make p4"):
        Switches(plane, SwitchAccess(), print, {})


def test_a_switch_that_lacks_the_program_and_a_compiler_is_named(tmp_path, monkeypatch, caplog):
    """To this version's switch, a program for protocol 3 is as ours is to another version's."""
    later = p4.STANDARD.json_path.read_text().replace('"value":"0x02"', '"value":"0x03"')
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    async def load(address, program):
        schema = finsy.P4Schema(p4.STANDARD.p4info_path, program)
        connection = Connection(Switch(name="tor", address=address), schema, SwitchAccess())
        try:
            await connection.open(PrimaryWatch())
        finally:
            await connection.close()

    with SwitchProcess([SwitchConfig(name="tor", ports=(), address="127.0.0.1:0")]) as child:
        address = child.wait_ready()["tor"]
        asyncio.run(load(address, p4.STANDARD.json_path))
        with pytest.raises(ControllerError, match=r"refuses the program of protocol 2: .*compiler"):
            asyncio.run(load(address, later.encode()))
    assert "replacing the program of switch tor" in caplog.text
