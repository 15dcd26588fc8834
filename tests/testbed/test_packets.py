"""The decoder and the dissector agree with the engine, with the P4 and with each other."""

import json
import re
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether

from support.tshark import dissect, needs_tshark
from wiresum import p4
from wiresum.testbed.packets import layout, pcap
from wiresum.testbed.packets.decoding import describe_frame
from wiresum.testbed.routed import Machine
from wiresum.testbed.simulator import RoutedSimulation

NATIVE = Path(__file__).parents[2] / "hostlib/wiresum/native"
PACKET_H = re.sub(r"(?s)/\*.*?\*/", "", (NATIVE / "wire/packet.h").read_text())
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
ADDRESSED = ETHERNET / IP(src="10.0.0.1", dst="10.0.0.2")
INFO = "_ws.col.Info"


def frame_of(payload, port=p4.SERVICE_PORT):
    return bytes(ADDRESSED / UDP(sport=40000, dport=port) / payload)


def write_pcap(folder, frames):
    path = folder / "frames.pcap"
    path.write_bytes(pcap.FILE_HEADER + b"".join(pcap.record(0, frame) for frame in frames))
    return path


@pytest.fixture(scope="module")
def engine_frames(tmp_path_factory):
    """Each kind with each flag, as the engine writes it. No capture could hold a `part`."""
    program = tmp_path_factory.mktemp("kinds") / "every_kind"
    wire = NATIVE / "wire"
    sources = [Path(__file__).with_name("every_kind.c"), wire / "packet.c", wire / "check.c"]
    subprocess.run(["cc", "-std=gnu11", f"-I{NATIVE}", "-o", program, *sources], check=True)
    lanes = np.array([1, -2, 3, 4], ">i4").tobytes()
    headers = subprocess.check_output([program], text=True).split()
    return [frame_of(bytes.fromhex(header) + lanes) for header in headers]


def test_the_kinds_are_the_engines():
    body = re.search(r"typedef enum \{([^}]*)\} ws_kind;", PACKET_H)[1]
    assert re.findall(r"(\w+) = (\d+)", body) == [("WS_CONTRIBUTION", "1")]
    assert dict(enumerate(re.findall(r"ws_(\w+)", body.lower()), 1)) == layout.KINDS


def test_the_flags_are_the_engines():
    general, of_sums = (
        {int(mask): name.lower() for name, mask in re.findall(r"WS_(\w+) = (\d+)", body)}
        for body in re.findall(r"(?m)^enum \{([^}]*)\}", PACKET_H)
    )
    for kind, expected in (("segment", general), ("result", general | of_sums)):
        assert {1 << bit: name for bit, name in enumerate(layout.flags_of(kind))} == expected


def test_the_flags_and_kinds_that_the_p4_reads_have_the_same_names():
    byte = layout.header()["flags"].span
    bits = {
        name: field.shift
        for name, field in layout.compiled_header("wiresum").items()
        if field.span == byte and name != "host_flags"
    }
    assert "congested" in bits
    assert bits == {name: layout.flags_of("contribution").index(name) for name in bits}
    source = (Path(p4.__file__).parent / "source/headers.p4").read_text()
    kinds = {int(n): name.lower() for name, n in re.findall(r"KIND_(\w+) = (\d+)", source)}
    assert kinds
    assert kinds.items() <= layout.KINDS.items()


@pytest.mark.parametrize("kind", layout.KINDS.values())
def test_a_kinds_fields_fill_the_header(kind):
    fields = layout.fields_of(kind).values()
    ends = [field.start + field.bits for field in fields]
    assert [0, *ends] == [*(field.start for field in fields), 8 * p4.HEADER_BYTES]


def test_every_profile_has_the_same_header():
    programs = [json.loads(profile.json_path.read_bytes()) for profile in p4.PROFILES]
    first, *others = (
        next(each["fields"] for each in program["header_types"] if each["name"] == "wiresum_t")
        for program in programs
    )
    assert all(other == first for other in others)


def test_lines_for_the_engines_headers(engine_frames):
    lines = {describe_frame(frame) for frame in engine_frames}
    middle = "70000000000000003 domain 204.9>205.14"
    assert {line.split()[2] for line in lines} == set(layout.KINDS.values())
    assert {
        f"job 1001 contribution {middle} of 0-3,6,64,255 for-owner [1 -2 3 ...]",
        f"job 1001 segment {middle} at 5000000000 of 6000000000 B grant",
        f"job 1001 part {middle} repair",
    } <= lines


@pytest.mark.parametrize(
    ("frame", "line"),
    [
        (bytes(ETHERNET / ARP(hwsrc=ETHERNET.src, psrc="10.0.0.1")), "ARP"),
        (bytes(ADDRESSED / TCP(dport=p4.SERVICE_PORT)), "TCP 10.0.0.1>10.0.0.2"),
        (frame_of(bytes(64), port=53), "UDP 10.0.0.1>10.0.0.2"),
        (frame_of(bytes(63)), "garbage, shorter than a header"),
        (frame_of(bytes(64)), "job 0 garbage 0 rank 0>0"),
    ],
    ids=["arp", "tcp", "udp", "short", "no kind"],
)
def test_lines_for_other_frames(frame, line):
    assert describe_frame(frame) == line


def test_a_frame_that_ends_anywhere_has_a_line(engine_frames):
    frame = engine_frames[0]
    assert all(describe_frame(frame[:length]) for length in range(len(frame)))


@needs_tshark
def test_tshark_reads_every_field_of_the_engines_headers(engine_frames, tmp_path):
    common = {"version": "2", "job": "1001", "epoch": "4000000002", "payload_check": "0xfedcba98"}
    common |= {"sequence": "70000000000000003", "source": "204", "target": "205"}
    common |= {"source_local": "9", "target_local": "14", "exponent5": "26"}
    message = {"offset": "5000000000", "length": "6000000000", "key": f"{8:016x}{7:016x}"}
    special = {
        "result": {"rank": "0,1,2,3,6,64,255", "lane": "1,-2,3", "exponent0": "21"},
        "segment": message,
        "preview": message,
        "ack": {"marks": "31", "room": "32", "received": f"{1 << 255 | 1 << 64 | 0x4F:x}"},
    }
    flags = {f"flags.{flag}" for kind in layout.KINDS.values() for flag in layout.flags_of(kind)}
    names = {"kind", "header_crc", *common, *flags}.union(*special.values())
    frames = [*engine_frames, frame_of(bytes(63)), frame_of(bytes(64))]
    rows = dissect(write_pcap(tmp_path, frames), INFO, *(f"wiresum.{name}" for name in names))

    assert [row[INFO] for row in rows] == list(map(describe_frame, frames))
    for place, frame in enumerate(engine_frames):
        found = {name: rows[place][f"wiresum.{name}"] for name in names}
        number, bit = 1 + place // 8, place % 8
        kind = layout.KINDS[number]
        own = {"kind": str(number), "header_crc": f"{zlib.crc32(frame[42:102]):#010x}"}
        expected = common | own | special.get(kind, {})
        assert {name: found[name] for name in expected} == expected
        raised = [flag for flag in flags if found[flag] in ("1", "True")]
        assert raised == [f"flags.{layout.flags_of(kind)[bit]}"]


@pytest.mark.slow
@needs_tshark
def test_tshark_reads_the_header_of_a_real_tunnel(tmp_path):
    def program(worker):
        worker.comm.allreduce(np.ones(4000, np.int32))

    with RoutedSimulation([Machine("w0"), Machine("w1")], traces=True) as simulation:
        simulation.start_job("job", ["w0", "w1"], program)
        assert simulation.run()
        records = [record for record in simulation.take_trace() if record.fate == "sent"]
    path = write_pcap(tmp_path, [frame_of(record.head[16:], port=40001) for record in records])
    rows = dissect(path, INFO, options=["-d", "udp.port==40001,wiresum_tunnel"])

    said = [re.search(r"B  (\w+ \d+ from) rank (\d)", str(record)).groups() for record in records]
    assert [row[INFO] for row in rows] == [f"job 1 {what} node {rank}" for what, rank in said]
    assert {(what.split()[0], rank) for what, rank in said} == {
        (kind, rank) for kind in ("data", "ping", "pong") for rank in "01"
    }
