"""P4Runtime. Most tests also run on BMv2, so what they expect is what BMv2 does."""

import contextlib
import shutil

import grpc
import pytest
from finsy.proto import p4r, rpc_code

from support import panel
from support.p4client import DEVICE_ID, TIMEOUT, Client, group, update_codes
from support.panel import frame
from support.switches import CPU_PORT, TARGETS, Output, start_switch
from wiresum.p4.compile import COMPILER, compile_program

Code = grpc.StatusCode
Get = p4r.GetForwardingPipelineConfigRequest
FORWARD = ("forward", {"port": 2})
MARK = ("mark", {"index": 1})


@pytest.fixture(scope="module", params=TARGETS)
def started(request):
    with start_switch(request.param) as switch:
        yield switch


@pytest.fixture
def switch(started):
    started.load(panel.JSON, panel.P4INFO, cookie=77)
    return started


@pytest.fixture(scope="module")
def embedded():
    with start_switch("embedded") as switch:
        switch.load(panel.JSON, panel.P4INFO)
        yield switch


def refusal(call, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **options)
    return caught.value


def get_config(client, kind):
    request = Get(device_id=DEVICE_ID, response_type=kind)
    return client.stub.GetForwardingPipelineConfig(request, timeout=TIMEOUT).config


@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"{COMPILER} is not installed")
@pytest.mark.slow
def test_the_compiled_panel_is_current():
    assert compile_program(panel.SOURCE) == (panel.JSON, panel.P4INFO)


@pytest.mark.parametrize("target", TARGETS)
def test_a_switch_starts_with_no_program(target):
    with start_switch(target) as switch:
        version = switch.stub.Capabilities(p4r.CapabilitiesRequest(), timeout=TIMEOUT)
        assert version.p4runtime_api_version.startswith("1.")
        for error in (
            refusal(get_config, switch, "ALL"),
            refusal(switch.read, group(0)),
            refusal(switch.write, "INSERT", group(1)),
        ):
            assert error.code() == Code.FAILED_PRECONDITION
            assert "no forwarding pipeline config" in error.details().lower()


@pytest.mark.parametrize("kind", Get.ResponseType.keys())
def test_the_config_reads_back_with_its_cookie(switch, kind):
    config = get_config(switch, kind)
    assert config.cookie.cookie == 77
    assert (config.p4info == switch.p4info) == (kind in ("ALL", "P4INFO_AND_COOKIE"))
    assert bool(config.p4_device_config) == (kind in ("ALL", "DEVICE_CONFIG_AND_COOKIE"))


@pytest.mark.parametrize(
    ("table", "match", "action", "priority"),
    [
        ("wiring", {"port": 0}, FORWARD, 0),
        ("prefixes", {"destination": (0x0200 << 32, 16)}, MARK, 0),
        ("prefixes", {}, MARK, 0),
        ("rules", {"source": (0x10, 0xF0), "type": (5, 0x900), "port": 3}, MARK, 9),
        ("rules", {"type": (0, 1)}, MARK, 1),
    ],
)
def test_an_entry_reads_back_as_written(switch, table, match, action, priority):
    entry = switch.entry(table, match, *action, priority, metadata=b"note")
    switch.write("INSERT", entry)
    assert switch.read(switch.entry(table)) == [entry]
    assert switch.read(switch.entry(table, match, priority=priority)) == [entry]
    assert entry in switch.read(p4r.Entity(table_entry={}))
    switch.write("DELETE", entry)
    assert switch.read(switch.entry(table)) == []


def test_padded_values_read_back_canonical(switch):
    entry = switch.entry("wiring", {"port": 1}, *FORWARD)
    padded = p4r.Entity.FromString(entry.SerializeToString())
    padded.table_entry.match[0].exact.value = b"\0\1"
    padded.table_entry.action.action.params[0].value = b"\0\0\0\2"
    switch.write("INSERT", padded)
    assert switch.read(switch.entry("wiring")) == [entry]


def test_const_entries_leave_out_what_matches_all(switch):
    found = switch.read(switch.entry("fixed"))
    wanted = [{"type": (0x1200, 0xFF00)}, {"type": (0x1234, 0xFFFF), "port": (1, 0x1FF)}]
    assert [e.table_entry.match for e in found] == [
        switch.entry("fixed", match).table_entry.match for match in wanted
    ]


def test_writes_change_where_frames_go(switch):
    def ports():
        return [output.port for output in switch.send(1, frame())]

    assert ports() == []
    switch.set_default("wiring", "forward", {"port": 5})
    assert ports() == [5]
    default = switch.entry("wiring", {}, "forward", {"port": 5}, is_default_action=True)
    assert switch.read(switch.entry("wiring", is_default_action=True)) == [default]
    switch.insert("wiring", {"port": 1}, *FORWARD)
    assert ports() == [2]
    switch.set_group(7, [(4, 1), (3, 2), (3, 1)])
    switch.modify("wiring", {"port": 1}, "flood", {"group": 7})
    assert ports() == [3, 3, 4]
    switch.set_group(7, [(6, 0)])
    assert ports() == [6]
    assert switch.read(group(7)) == [group(7, [(6, 0)])]
    switch.write("DELETE", group(7))
    assert ports() == []
    switch.delete("wiring", {"port": 1})
    assert ports() == [5]
    switch.set_default("wiring")
    assert ports() == []


def test_counters_count_and_can_be_set(switch):
    match = {"destination": (0, 8)}
    switch.insert("prefixes", match, *MARK)
    switch.write("MODIFY", switch.counter("marks", 1, data={"packet_count": 5, "byte_count": 7}))
    switch.send(1, frame(length=100))
    assert switch.counters("marks") == [(0, 0), (6, 107), (0, 0), (0, 0)]
    assert switch.direct_counter("prefixes", match) == (1, 100)
    (entry,) = switch.read(switch.entry("prefixes", counter_data={}))
    assert entry.table_entry.counter_data.byte_count == 100
    every = p4r.Entity(direct_counter_entry={"table_entry": switch.entry("prefixes").table_entry})
    (counter,) = switch.read(every)
    counter.direct_counter_entry.data.packet_count = 9
    switch.write("MODIFY", counter)
    assert switch.direct_counter("prefixes", match) == (9, 100)


def test_packets_pass_to_and_from_the_controller(switch):
    switch.insert("wiring", {"port": 3}, "forward", {"port": CPU_PORT})
    assert switch.send(3, frame(1)) == [Output(CPU_PORT, frame(1), {"spare": 0, "port": 3})]
    assert switch.packet_out(frame(2), {"port": 4, "spare": 127}) == [Output(4, frame(2), {})]


def bad(name, kind, code, *args, **fields):
    def build(switch):
        return args[0](switch) if callable(args[0]) else switch.entry(*args, **fields)

    return pytest.param(kind, build, getattr(rpc_code, code), id=name)


INVALID = "INVALID_ARGUMENT"
BAD_UPDATES = [
    bad("twice", "INSERT", "ALREADY_EXISTS", "wiring", {"port": 1}, *FORWARD),
    bad("modify absent", "MODIFY", "NOT_FOUND", "wiring", {"port": 9}, *FORWARD),
    bad("delete absent", "DELETE", "NOT_FOUND", "wiring", {"port": 9}),
    bad("no type", "UNSPECIFIED", INVALID, "wiring", {"port": 9}, *FORWARD),
    bad("no key", "INSERT", INVALID, "wiring", {}, *FORWARD),
    bad("no action", "INSERT", INVALID, "wiring", {"port": 9}),
    bad("no argument", "INSERT", INVALID, "wiring", {"port": 9}, "forward"),
    bad("wide key", "INSERT", INVALID, "wiring", {"port": 512}, *FORWARD),
    bad("wide argument", "INSERT", INVALID, "wiring", {"port": 9}, "forward", {"port": 512}),
    bad("needless priority", "INSERT", INVALID, "wiring", {"port": 9}, *FORWARD, 1),
    bad("no priority", "INSERT", INVALID, "rules", {"port": 9}, *MARK),
    bad("empty prefix", "INSERT", INVALID, "prefixes", {"destination": (0, 0)}, *MARK),
    bad("long prefix", "INSERT", INVALID, "prefixes", {"destination": (0, 49)}, *MARK),
    bad("bits after prefix", "INSERT", INVALID, "prefixes", {"destination": (1, 8)}, *MARK),
    bad("empty mask", "INSERT", INVALID, "rules", {"source": (0, 0)}, *MARK, 1),
    bad("bits outside mask", "INSERT", INVALID, "rules", {"source": (3, 1)}, *MARK, 1),
    bad("empty range", "INSERT", INVALID, "rules", {"type": (2, 1)}, *MARK, 1),
    bad("default only", "INSERT", "PERMISSION_DENIED", "wiring", {"port": 9}, "drop"),
    bad("insert default", "INSERT", INVALID, "wiring", {}, "drop", is_default_action=True),
    bad("const default", "MODIFY", "PERMISSION_DENIED", "prefixes", is_default_action=True),
    bad("no table", "INSERT", INVALID, lambda s: p4r.Entity(table_entry={"table_id": 5})),
    bad("group 0", "INSERT", INVALID, lambda s: group(0)),
    bad("group too high", "INSERT", "OUT_OF_RANGE", lambda s: group(1 << 15)),
    bad("absent group", "MODIFY", "NOT_FOUND", lambda s: group(3)),
    bad("replica twice", "INSERT", INVALID, lambda s: group(3, [(1, 1), (1, 1)])),
    bad("insert counter", "INSERT", INVALID, lambda s: s.counter("marks", 0)),
    bad("negative index", "MODIFY", INVALID, lambda s: s.counter("marks", -1)),
    bad("register", "MODIFY", "UNIMPLEMENTED", lambda s: p4r.Entity(register_entry={})),
]


@pytest.mark.parametrize(("kind", "build", "code"), BAD_UPDATES)
def test_a_bad_update_fails_alone(switch, kind, build, code):
    good = [switch.entry("wiring", {"port": port}, *FORWARD) for port in (1, 2)]
    updates = [p4r.Update(type="INSERT", entity=entity) for entity in good]
    updates.insert(1, p4r.Update(type=kind, entity=build(switch)))
    request = p4r.WriteRequest(updates=updates, **switch.credentials)
    error = refusal(switch.stub.Write, request, timeout=TIMEOUT)
    assert (error.code(), update_codes(error)) == (Code.UNKNOWN, [0, code, 0])
    assert switch.read(switch.entry("wiring")) == good


@pytest.mark.parametrize("target", TARGETS)
def test_the_highest_live_election_id_is_primary(target):
    def told(client):
        update = client.receive().arbitration
        return update.status.code, update.election_id.low

    with start_switch(target) as first:
        first.load(panel.JSON, panel.P4INFO)
        with contextlib.closing(Client(first.address, election_id=5)) as lower:
            assert told(lower) == (rpc_code.ALREADY_EXISTS, 10)
            assert refusal(lower.write, "INSERT", group(1)).code() == Code.PERMISSION_DENIED
        with contextlib.closing(Client(first.address, election_id=10)) as same:
            error = refusal(same.receive)
            assert error.code() == Code.INVALID_ARGUMENT
            assert "election id" in error.details().lower()
        with contextlib.closing(Client(first.address, election_id=20)) as higher:
            assert told(higher) == (rpc_code.OK, 20)
            assert told(first) == (rpc_code.ALREADY_EXISTS, 20)
            assert refusal(first.write, "INSERT", group(1)).code() == Code.PERMISSION_DENIED
        assert told(first) == (rpc_code.OK, 10)
        first.write("INSERT", group(1))


@pytest.mark.parametrize(
    ("json_text", "p4info_text", "cause"),
    [
        ("nonsense", panel.P4INFO, "not JSON"),
        (panel.JSON, panel.P4INFO.replace("Receive.rules", "other"), "no table other"),
    ],
    ids=["not JSON", "another's P4Info"],
)
def test_a_refused_program_leaves_the_old_one_running(embedded, json_text, p4info_text, cause):
    embedded.set_default("wiring", *FORWARD)
    error = refusal(embedded.load, json_text, p4info_text)
    assert (error.code(), cause in error.details()) == (Code.INVALID_ARGUMENT, True)
    assert embedded.send(1, frame()) == [Output(2, frame(), {})]


def test_a_saved_program_runs_only_once_committed(embedded):
    embedded.set_default("wiring", *FORWARD)
    embedded.load(panel.JSON, panel.P4INFO, action="VERIFY_AND_SAVE")
    embedded.set_default("wiring", "forward", {"port": 3})
    assert embedded.send(1, frame())[0].port == 2
    commit = p4r.SetForwardingPipelineConfigRequest(action="COMMIT", **embedded.credentials)
    embedded.stub.SetForwardingPipelineConfig(commit, timeout=TIMEOUT)
    assert embedded.send(1, frame())[0].port == 3


@pytest.mark.parametrize("kind", ["meter_entry", "digest_entry", "action_profile_member"])
def test_what_is_missing_is_refused_by_name(embedded, kind):
    error = refusal(embedded.read, p4r.Entity(**{kind: {}}))
    assert (error.code(), kind in error.details()) == (Code.UNIMPLEMENTED, True)


def test_another_device_id_is_not_found(embedded):
    error = refusal(embedded.stub.Write, p4r.WriteRequest(device_id=2), timeout=TIMEOUT)
    assert error.code() == Code.NOT_FOUND


def test_a_malformed_packet_out_is_counted(embedded):
    embedded.send_packet_out(frame(), {"port": 512})
    assert embedded.packet_out(frame(), {"port": 1}) == [Output(1, frame(), {})]
    assert embedded.process.counts()["s"]["stream_losses"]["packet_out"] == 1


def test_an_entry_with_a_refused_count_is_not_inserted(embedded):
    entry = embedded.entry("prefixes", {"destination": (0, 8)}, *MARK)
    entry.table_entry.counter_data.packet_count = -1
    request = p4r.WriteRequest(
        updates=[p4r.Update(type="INSERT", entity=entry)], **embedded.credentials
    )
    refusal(embedded.stub.Write, request, timeout=TIMEOUT)
    assert embedded.read(embedded.entry("prefixes")) == []
