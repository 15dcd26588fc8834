"""`wiresum capture` on real testbeds."""

import json
import re
import signal
import sys
import time
from contextlib import contextmanager

import pytest
from scapy.utils import RawPcapReader

from support.command import Command, survivors
from support.packets import Chunk
from support.testbeds import needs_bmv2, needs_mininet
from support.tshark import dissect, needs_tshark
from wiresum.testbed.packets import layout
from wiresum.testbed.packets.decoding import describe_frame

ONE_SUM = """
import numpy as np, wiresum
with wiresum.init(algorithm="switch") as comm:
    comm.allreduce(np.full(352 * 20, 10**comm.rank, np.int32))
"""
EVERY_KIND = """
import numpy as np, wiresum
with wiresum.init(algorithm="switch") as comm:
    for _ in range(3):
        pending = comm.iallreduce(np.ones(352 * 100, np.int32))
        comm.allgather(np.ones(2000, np.int32))
        pending.wait()
    comm.allreduce(np.ones(352 * 10, np.int64), op="max", exact=True)
"""


def run(program, *options):
    return ["run", *(options or ("-n", "2")), "--", sys.executable, "-c", program]


def running(program, *options):
    return ["--", sys.executable, "-m", "wiresum.cli", *run(program, *options)]


@contextmanager
def fabric_up(*options):
    with Command() as wiresum:
        wiresum.env["WIRESUM_CONTROLLER"] = wiresum.json("up", *options)["controller"]
        try:
            yield wiresum
        finally:
            wiresum("down")


@pytest.fixture(scope="module")
def local():
    with fabric_up("--topology", "leafspine:1,2,1") as wiresum:
        yield wiresum


def frames_in(path):
    with RawPcapReader(str(path)) as reader:
        return list(reader)


def listening(wiresum, *arguments):
    process = wiresum.start("capture", *arguments)
    assert "capturing on" in process.stderr.readline()
    return process


def check_a_sum_at_h2(wiresum):
    """Captures at one port into a file, and at its whole switch as lines, both at once."""
    lines = listening(wiresum, "leaf2")
    before = time.time()
    report = json.loads(
        wiresum.output("capture", "h2", "-o", "h2.pcap", "--json", *running(ONE_SUM))
    )
    lines.send_signal(signal.SIGINT)
    text, errors = lines.communicate(timeout=60)

    frames = frames_in(wiresum.folder / "h2.pcap")
    assert (report["packets"], report["missed"]) == (len(frames), 0)
    times = [before, *(about.sec + about.usec / 1e6 for _, about in frames), time.time()]
    assert times == sorted(times)
    # A host's kernel answers with ICMP if a packet comes after its rank has closed.
    ours = [frame for frame, _ in frames if not describe_frame(frame).startswith("ICMP")]
    chunks = [Chunk.of_packet(frame[42:]) for frame in ours if frame[12:14] == b"\x08\0"]
    for kind, value in ((1, 10), (2, 11)):
        whole = {c.sequence for c in chunks if (c.kind, c.data) == (kind, value.to_bytes(4) * 352)}
        assert whole == set(range(1, 21))

    assert lines.returncode == 128 + signal.SIGINT
    assert errors == f"wiresum: kept {len(text.splitlines()):,} packets, and missed 0\n"
    for way, what in (
        ("h2>leaf2", "contribution 1 rank 1>1 of 1 [10 10 10"),
        ("leaf2>spine1", "contribution 1 rank 1>1 of 1 [10 10 10"),
        ("leaf2>h2", "result 1 "),
    ):
        assert re.search(rf"{way} +1514 B  job \d+ {re.escape(what)}", text)
    return report


@pytest.mark.slow
def test_a_sum_on_the_local_fabric(local):
    assert check_a_sum_at_h2(local)["switch"] == "embedded"


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [pytest.param("embedded", marks=needs_mininet), pytest.param("bmv2", marks=needs_bmv2)],
)
def test_a_sum_under_mininet(switch):
    options = ["--topology", "leafspine:1,2,1", "--fabric", "mininet", "--switch", switch]
    with fabric_up(*options) as wiresum:
        assert check_a_sum_at_h2(wiresum)["switch"] == switch


@pytest.mark.slow
def test_a_count_ends_the_capture_but_not_its_command(local):
    with (local.folder / "piped.pcap").open("wb") as file:
        program = f"{ONE_SUM}print('finished'); raise SystemExit(3)"
        result = local(
            "capture", "leaf1:h1", "--count", 5, "-o", "-", *running(program), stdout=file
        )
    assert (result.returncode, len(frames_in(local.folder / "piped.pcap"))) == (3, 5)
    assert "kept 5 packets, and missed 0" in result.stderr
    assert "finished" in result.stderr


@pytest.mark.slow
def test_an_interruption_ends_the_command_too(local):
    capture = listening(local, "h1", "--", "sh", "-c", "echo $$; exec sleep 100")
    pid = int(capture.stderr.readline())
    capture.terminate()
    assert (capture.wait(60), survivors([pid])) == (128 + signal.SIGTERM, [])


@pytest.mark.slow
def test_a_duration_ends_a_capture_of_nothing(local):
    report = local.json("capture", "h1", "--duration", "100ms", "-o", "new/none.pcap")
    assert report == {"switch": "embedded", "packets": 0, "missed": 0}
    assert frames_in(local.folder / "new/none.pcap") == []


@pytest.mark.slow
def test_a_reader_that_falls_behind_is_told_what_it_missed(local):
    stalled = listening(local, "h1", "--json")
    stalled.send_signal(signal.SIGSTOP)
    try:
        local.output(*run(ONE_SUM.replace("* 20", "* 8000")))
    finally:
        stalled.send_signal(signal.SIGINT)
        stalled.send_signal(signal.SIGCONT)
    report = json.loads(stalled.communicate(timeout=60)[0])
    assert report["missed"] > 0
    assert report["packets"] + report["missed"] >= 2 * 8000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("h9", "the hosts are h1, h2, and the switches"),
        ("leaf1:7", "no port '7': it has 1 to "),
        ("h1 -o /proc/version/x.pcap", "cannot write /proc/version/x.pcap"),
        ("h1 -o /proc/x.pcap", "cannot write /proc/x.pcap"),
    ],
)
def test_bad_input_on_a_testbed(local, arguments, cause):
    assert cause in local.refusal("capture", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "say where"),
        ("h1", "wiresum up"),
        ("h1 --count 0", "--count"),
        ("h1 --duration 0", "--duration"),
        ("h1 -o .", "is a folder"),
        ("h1 -o - --json", "--json"),
        ("h1 -- no-such-program", "no-such-program"),
        ("h1 --dissector", "alone"),
    ],
)
def test_bad_input_without_one(in_process, arguments, cause):
    assert cause in in_process.refusal("capture", *arguments.split())


@pytest.mark.slow
def test_a_testbed_that_stops_ends_the_capture_and_leaves_a_whole_file():
    with fabric_up("--topology", "star:2") as wiresum:
        capture = listening(wiresum, "s1", "-o", "all.pcap")
        wiresum.output(*run(ONE_SUM))
        wiresum.output("down")
        errors = capture.communicate(timeout=60)[1]
        kept = len(frames_in(wiresum.folder / "all.pcap"))
    assert (capture.returncode, kept > 80) == (1, True)
    assert f"has stopped; kept {kept} packets" in errors


@pytest.mark.slow
@needs_tshark
def test_tshark_decodes_every_kind_that_a_network_carries():
    """A `part` stays in shared memory, so testbed/test_packets.py has the engine write one."""
    with fabric_up("--topology", "star:3", "--loss", "0.03") as wiresum:
        job = running(EVERY_KIND, "-n", "4", "--hosts", "h1,h1,h2,h3")
        wiresum.output("capture", "s1", "-o", "all.pcap", *job)
        path = wiresum.folder / "all.pcap"
        rows = dissect(path, "wiresum.kind", "_ws.col.Info", "_ws.malformed")
        lines = [describe_frame(frame) for frame, _ in frames_in(path)]
    seen = {layout.KINDS[int(row["wiresum.kind"])] for row in rows}
    assert seen == set(layout.KINDS.values()) - {"part"}
    assert [row["_ws.col.Info"] for row in rows] == lines
    assert not any(row["_ws.malformed"] for row in rows)
