"""Inputs of the kinds that fuzzing found to crash a parser, and what each gives."""

import contextlib
import json
import shutil
import sqlite3
import time
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from fuzz import parsers
from wiresum import InputError
from wiresum._job.meeting.choice import first_node
from wiresum._job.meeting.party import Party, meet
from wiresum.common.schedule import parse_schedule
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology, write_topology

HUGE, DEEP = "9" * 400, "[" * 5000
SCHEDULE = (parsers.STORED / "schedule-v1.json").read_bytes()
TECCL = (parsers.STORED / "teccl-input.json").read_bytes()
RECORD, PMI, MEETING = parsers.FABRIC_RECORD, parsers.PMI_REPLIES, parsers.MEETING
PANEL = (parsers.TESTS / "switch/panel/panel.json").read_bytes()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("parser", "sample", "old", "new", "cause"),
    [
        ("schedule", SCHEDULE, '"epochs": ', f'"epochs": {HUGE}', "every 'epochs' must be from 0"),
        ("schedule", SCHEDULE, '"size": ', '"size": -', "every 'size' must be from 0"),
        ("teccl_input", TECCL, '"num_chunks": 1', '"epoch_multiplier": 5e-324', "from 1e-18 on"),
        ("teccl_input", TECCL, "Mesh", "ndv2", "did you mean 'NDv2'"),
        ("graph", parsers.STAR, '["h1"', '["H1"', "'h1'; did you mean 'H1'"),
        ("address", b"[::1]:9", ":9", ":" + "9" * 5000, "an address is unix:PATH or HOST:PORT"),
        ("fabric_record", RECORD, '{"h1": 8}', "0.5", "fabric.json is damaged"),
        ("fabric_record", RECORD, "null", DEEP, "fabric.json is damaged"),
        ("fabric_record", RECORD, ": 1,", r': "\u001b",', r"has format '\\x1b'"),
        ("pmi_replies", PMI, "=1024", "=2", "does not speak its version 1"),
        ("pmi_replies", PMI, "=1024", "=\N{SUPERSCRIPT TWO}", "does not speak its version 1"),
        ("pmi_replies", PMI, "value=", "value=x", "gave back a damaged value"),
        ("pmi_replies", PMI, "value=", "value=00", "gave back a damaged value"),
        ("meeting", MEETING, '"[1]"', "[]", "a value in the ranks' store is damaged"),
        ("meeting", MEETING, '"[1]"', '"["', "a rank's words: not valid JSON"),
        ("p4_json", PANEL, '"exact"', r'"\ud800"', r"does not support the match kind \\ud800"),
    ],
    ids=lambda value: ascii(value)[:20] if isinstance(value, str) else "",
)
def test_the_refusal_names_the_cause(parser, sample, old, new, cause):
    with pytest.raises(InputError, match=cause):
        getattr(parsers, parser)(sample.replace(old.encode(), new.encode()))


def test_a_schedule_may_give_a_negative_bound():
    document = json.loads(SCHEDULE) | {"lower_bound_epochs": -1}
    assert parse_schedule(json.dumps(document)).lower_bound_epochs == -1


@pytest.mark.parametrize("answer", ["", "2", "{}", '{"error": 7, "message": ""}'])
def test_a_damaged_answer_of_rank_0(answer):
    with pytest.raises(InputError, match="rank 0's answer"):
        meet(lambda *_: answer, Party("job", 1, 2, 30), 0, sum)


def test_a_list_of_nodes_with_open_brackets_is_read_quickly():
    started = time.process_time()
    assert first_node(f"a[1-2],{DEEP}") == "a1"
    assert time.process_time() - started < 1


def test_a_topology_at_the_ends_of_its_ranges_can_be_written_and_read():
    hosts = [{"name": "a", "ip": "223.255.255.255", "delay": "1e-99ms"}, {"name": "b"}]
    Path("t").write_text(
        json.dumps({"switches": ["s"], "hosts": [host | {"switch": "s"} for host in hosts]})
    )
    write_topology(topology := load_topology("t"), "written")
    assert topology.hosts[1].ip == IPv4Address("223.255.255.254")
    assert load_topology("written") == topology


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"TABLE jobs (", b"T\x90BLE jobs (", "its list of tables cannot be read"),
        (b"NOT NULL", b"NO\x1b NULL", r'unrecognized token: "\\x1b"'),
    ],
)
def test_a_state_file_whose_tables_are_damaged(old, new, cause):
    Path("s").write_bytes(parsers.STATE.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=f"is damaged .*{cause}"):
        StateFile(Path("s"))


@pytest.mark.parametrize(
    ("table", "old", "new"),
    [
        ("jobs", '"parent":"spine2"', '"parent":"spine3"'),
        ("jobs", '"leaf2":2}', '"leaf2":2,"leaf3":3}'),
        ("jobs", '"below":[0,1]', '"below":[0,7]'),
        ("jobs", '"up_port":null', '"up_port":1'),
        ("jobs", '"window":1024', '"window":0'),
        ("jobs", '"epoch":3567587562', '"epoch":3567587563'),
        ("events", '"number":2', f'"number":{HUGE}'),
    ],
    ids=lambda value: value[:20],
)
def test_a_stored_record_that_parses_but_is_damaged(table, old, new):
    with contextlib.closing(sqlite3.connect(shutil.copy(parsers.STATE, "s"))) as file, file:
        file.execute(f"UPDATE {table} SET document = replace(document, ?, ?)", [old, new])
    before = Path("s").read_bytes()
    with pytest.raises(InputError, match="a record in it cannot be read"):
        StateFile(Path("s"))
    assert Path("s").read_bytes() == before
