"""The driver against real P4Runtime servers. These switches have no ports, so need no root."""

import asyncio
import contextlib
import subprocess
from dataclasses import replace

import finsy
import pytest

from support.planes import admit, finish
from support.switches import TARGETS
from wiresum import p4
from wiresum.controller.core.entries import MulticastGroup, job_id_of
from wiresum.controller.core.jobs import RankState
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.drivers import connection as connections
from wiresum.controller.drivers import election
from wiresum.controller.drivers.connection import Connection, SwitchAccess
from wiresum.controller.drivers.driver import Driver
from wiresum.controller.topology import load_topology
from wiresum.softswitch.config import SwitchConfig
from wiresum.softswitch.launch import SwitchProcess

SWITCH = "leaf1"


@pytest.fixture(scope="module", params=TARGETS)
def address(request, tmp_path_factory):
    if request.param == "embedded":
        with SwitchProcess([SwitchConfig(name=SWITCH, ports=(), address="127.0.0.1:0")]) as child:
            yield child.wait_ready()[SWITCH]
        return
    path = f"unix:{tmp_path_factory.mktemp('bmv2')}/p4"
    command = ["simple_switch_grpc", "--no-p4", "--device-id", "1", "--"]
    command += ["--grpc-server-addr", path, "--cpu-port", str(p4.CPU_PORT)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        yield path
        process.kill()


def make_plane(address, wall_clock=1e9, mtu=1500):
    topology = load_topology("leafspine:2,2,2")
    switches = tuple(replace(s, address=address, device_id=1) for s in topology.switches)
    return ControlPlane(replace(topology, switches=switches, mtu=mtu), wall_clock=wall_clock)


@contextlib.asynccontextmanager
async def driving(plane, until=lambda driver: driver.ready):
    schema = finsy.P4Schema(plane.profile.p4info_path, plane.profile.json_path)
    changed = asyncio.Event()
    switch = plane.topology.switch_by_name[SWITCH]
    driver = Driver(switch, plane, schema, changed.set, print, SwitchAccess())
    async with asyncio.timeout(90), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(driver.run())
        while not until(driver):
            await changed.wait()
            changed.clear()
        yield driver
        running.cancel()


async def assert_in_step(driver, plane):
    driver.refresh()
    async with driver.reading() as connection:
        present = await connection.read_entries()
    wanted = {entry for entry in plane.entries(SWITCH) if entry.key != ("settings", ())}
    assert present == wanted


@pytest.mark.parametrize("mtu", [9000, 1500])
def test_the_switch_holds_exactly_what_is_wanted_as_jobs_come_and_go(address, mtu):
    async def scenario():
        plane = make_plane(address, mtu=mtu)
        async with driving(plane) as driver:
            await assert_in_step(driver, plane)
            jobs = [
                admit(plane, ["h1", "h2", "h3", "h4"] * 64, "wide"),
                admit(plane, ["h1"], "one"),
            ]
            await assert_in_step(driver, plane)
            for job in jobs:
                assert driver.holds(job)
                for rank in job.members:
                    plane.depart(job.epoch, rank, RankState.LEFT, 0)
                await assert_in_step(driver, plane)
                assert not driver.holds(job)

    asyncio.run(scenario())


def test_a_new_controller_writes_only_the_difference(address, monkeypatch):
    written = []
    write = Connection.write

    async def recording_write(connection, batch):
        written.extend((how.value, getattr(entry, "table", "group")) for how, entry in batch)
        await write(connection, batch)

    async def drive(wall_clock, hosts, mtu=1500):
        written.clear()
        plane = make_plane(address, wall_clock, mtu)
        admit(plane, hosts, "job")
        async with driving(plane) as driver:
            await assert_in_step(driver, plane)

    monkeypatch.setattr(Connection, "write", recording_write)
    asyncio.run(drive(1e9, ["h1", "h3"]))
    asyncio.run(drive(1e9, ["h1", "h3"]))
    assert written == [("modify", "settings")]
    asyncio.run(drive(2e9, ["h2", "h1"]))
    assert {("delete", "jobs"), ("modify", "group"), ("insert", "jobs")} <= set(written)
    assert ("insert", "routes") not in written
    asyncio.run(drive(2e9, ["h2", "h1"], mtu=9000))
    assert written[:2] == [("delete", "group"), ("insert", "group")]
    assert ("insert", "routes") in written


def test_a_second_controller_leaves_the_switch_to_the_first(address, monkeypatch):
    monkeypatch.setattr(election, "HEARTBEAT_SECONDS", 0.1)
    refusals = []

    def refused_often(driver):
        refusals.append(driver.problem)
        return refusals.count("another controller is its primary") == 7

    async def scenario():
        plane = make_plane(address)
        admit(plane, ["h1", "h2"], "job")
        async with driving(plane) as first, driving(make_plane(address), until=refused_often):
            await assert_in_step(first, plane)

    asyncio.run(scenario())
    assert "" not in refusals


def test_a_successor_takes_the_switch_from_controllers_that_lost_power(address, monkeypatch):
    """To the switch, such a controller is a stream that stays open and says nothing."""
    monkeypatch.setattr(election, "HEARTBEAT_SECONDS", 0.05)
    plane = make_plane(address)
    schema = finsy.P4Schema(plane.profile.p4info_path, plane.profile.json_path)

    class Impatient:
        def has_vanished(self, *signs):
            return True

    async def scenario():
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(2):
                vanished = Connection(plane.topology.switch_by_name[SWITCH], schema, SwitchAccess())
                stack.push_async_callback(vanished.close)
                await vanished.open(Impatient())
            admit(plane, ["h1", "h2"], "job")
            async with driving(plane) as successor:
                await assert_in_step(successor, plane)

    asyncio.run(scenario())


def test_a_job_whose_groups_find_no_room_is_held_back_alone(address, monkeypatch, request):
    hosts = ["h1", "h2"] * 127  # Sixteen such jobs all but use up BMv2's 4,096 nodes.
    if request.node.callspec.params["address"] == "embedded":
        hosts = ["h1", "h2"]
        # The embedded switch has room for every job, so it is made to refuse one by its number.
        encode = Connection._encode

        def overflowing(self, change, entry):
            ids = {job.name: job.job_id for job in plane.jobs.values()}
            if (
                isinstance(entry, MulticastGroup)
                and entry.group_id == ids.get("last")
                and "job0" in ids
            ):
                entry = replace(entry, group_id=40_000)
            return encode(self, change, entry)

        monkeypatch.setattr(Connection, "_encode", overflowing)
        monkeypatch.setattr(connections, "_NO_ROOM", [finsy.GRPCStatusCode.OUT_OF_RANGE])
    plane = make_plane(address)

    async def scenario():
        async with driving(plane) as driver:
            connection = driver.connection
            fitting = [admit(plane, hosts, f"job{n}") for n in range(16)]
            await assert_in_step(driver, plane)
            last, small = admit(plane, hosts, "last"), admit(plane, ["h1"], "small")
            driver.refresh()
            await driver.settle()
            assert driver.crowded_out == {last}
            assert [job for job in plane.jobs.values() if driver.holds(job)] == [*fitting, small]
            assert last.job_id not in map(job_id_of, await connection.read_entries())
            finish(plane, fitting[0])
            await assert_in_step(driver, plane)
            assert (driver.crowded_out, driver.holds(last)) == (set(), True)
            assert driver.connection is connection

    asyncio.run(scenario())


def test_only_three_missed_heartbeats_in_a_row_unseat_a_primary():
    watch = election.PrimaryWatch()
    assert not any(watch.has_vanished(10, second // 14, second) for second in range(100))
    assert not watch.has_vanished(10, 7, 10_000)
    watch = election.PrimaryWatch()
    assert [watch.has_vanished(10, 0, second) for second in range(17)].index(True) == 16


def test_a_cancelled_read_leaves_the_session_open(address):
    async def scenario():
        async with driving(make_plane(address)) as driver:
            connection = driver.connection
            question = {"operation": p4.Operation.READ_POOL, "index": 0, "job": 0}
            reading = asyncio.create_task(connection.ask(**question))
            await asyncio.sleep(0)
            reading.cancel()
            assert (await connection.ask(**question))["operation"] == p4.Operation.READ_POOL
            assert driver.connection is connection

    asyncio.run(scenario())
