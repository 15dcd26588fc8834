"""Every Python parser of files and foreign bytes, with its seeds and what must hold of it.

Each function takes any bytes, and either returns or raises one of wiresum's own errors. They write
in the working directory, and open no connection.
"""

import contextlib
import functools
import json
import os
import shutil
import sqlite3
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from finsy.proto import p4i, p4r
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from wiresum import Error, InputError, p4
from wiresum._job import arithmetic, environment
from wiresum._job.meeting import board, choice, party, pmi, tcp
from wiresum.clib import helper
from wiresum.common import launchers
from wiresum.common.schedule import dump_schedule, parse_schedule
from wiresum.controller.core.call_log import CallLog
from wiresum.controller.core.jobs import Terms
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Receipt, Signer
from wiresum.controller.core.routed import RoutedPlane
from wiresum.controller.core.snapshots import save_job
from wiresum.controller.planning.advice import advise
from wiresum.controller.planning.questions import File, Question
from wiresum.controller.reports import timeline
from wiresum.controller.server.requests import report_of, vitals_of
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import load_topology, units, write_topology
from wiresum.controller.topology.files import load_cluster
from wiresum.controller.topology.generators import generate, names_generator
from wiresum.controller.topology.model import LearningTopology
from wiresum.planner import Job, Method, check_schedule, plan, teccl
from wiresum.planner.files import load_graph, load_jobs
from wiresum.planner.jobs import blocks, complete
from wiresum.rpc import access, channel, credentials, identity, interfaces
from wiresum.rpc import controller_pb2 as pb
from wiresum.sansio import describe_call
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.p4runtime.pipeline import Pipeline
from wiresum.softswitch.program import load_program
from wiresum.softswitch.translate import translate
from wiresum.testbed.packets.decoding import describe_datagram, describe_frame
from wiresum.testbed.run_directory import RunDirectory
from wiresum.testbed.simulator.workload.arrivals import draw_jobs
from wiresum.testbed.simulator.workload.sweeps import load_sweep

TESTS = Path(__file__).resolve().parents[1]
STORED = TESTS / "release/stored"
STATE = TESTS / "controller/state-version-1.db"
TABLES = ("fabric", "jobs", "events")
GRAPH = load_graph(STORED / "graph-v1.yaml")
FABRIC = load_topology("leafspine:2,2,2")
MESH = teccl.read_settings(STORED / "teccl-input.json")
DIVIDED_MESH = replace(MESH, collective="alltoall", timing=replace(MESH.timing, divisible=True))
STAR = b'{"hosts": ["h1", "h2", "h3"], "switches": ["s"], "links": [%s]}' % b",".join(
    b'{"a": "h%d", "b": "s", "rate": "8mbit"}' % number for number in (1, 2, 3)
)
LEARNING = b"""\
learn: true\r
service_ip: 10.0.0.254\r
switches: [a, &b {name: 010, aggregate: no}]\r
hosts:\r
\t- h  # a comment\r
\t- {name: i, switch: a, port: 2, ip: 10.0.0.1, mac: 12:34:56:11:22:33}\r
links: [{a: a, b: 010, a_port: 7, b_port: 1, delay: 1.5ms}]\r
"""
VARIABLES = b"""\
RANK=1 WORLD_SIZE=2 MASTER_ADDR=[::1] MASTER_PORT=29500 WIRESUM_PRIORITY=auto WIRESUM_EXACT=no
WIRESUM_LANES=16 WIRESUM_PORTS=4000-4100 WIRESUM_ENGINE_CORES=1 WIRESUM_SHARED_MEMORY=1
SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_ID=8 SLURM_STEP_NODELIST=r[1,3]n[05-8],gpu PMI_FD=99"""


def check(parser, content):
    """An error's message must be one line that is safe to print."""
    try:
        parser(content)
    except Error as error:
        message = str(error)
    else:
        return
    assert message.isprintable(), ascii(message)


def saved(content, name="given"):
    Path(name).write_bytes(content)
    return Path(name)


def again(read, *written):
    """What we wrote ourselves may not be refused."""
    try:
        return read(*written)
    except Error as error:
        raise AssertionError(f"what was written is refused: {error}") from None


def stored(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(TESTS.glob(pattern))]


def topology(content):
    read = load_cluster(saved(content))
    for name in () if isinstance(read, LearningTopology) else ("written.json", "written.yaml"):
        write_topology(read, name)
        assert again(load_topology, name) == read


def graph(content):
    read = load_graph(saved(content), rate=10**9)
    assert {name for edge in read.edges for name in (edge.source, edge.target)} <= set(read.index)


def jobs(content):
    for job in load_jobs(saved(content)):
        assert all(block.size > 0 for block in blocks(complete(job, GRAPH)))


def workload(content):
    """Values for --sweep follow the file, each after a `!`. No `/` lets it name a file outside."""
    file, *sweeps = content.replace(b"/", b"").split(b"!")
    for each in load_sweep(saved(file), list(map(os.fsdecode, sweeps))):
        assert all(job.hosts for job in draw_jobs(each.file, list(each.topology.host_by_name), 0))


def schedule(content):
    """As `wiresum plan --check` takes it, or else as the controller does."""
    read = parse_schedule(content)
    written = dump_schedule(read)
    assert dump_schedule(again(parse_schedule, written)) == written
    if read.topology == GRAPH.fingerprint:
        check_schedule(GRAPH, read)
        return
    files = File("links", zlib.compress(STAR)), File("plan", zlib.compress(content))
    assert advise(Question(None, 1408, ("h1", "h2", "h3"), b"\0\1\2", None, "", 0, 0, *files))


def schedules():
    star = load_graph(saved(STAR))
    planned = plan(star, [Job("alltoall", 3000)], Method("search"), chunks=1)
    return [*stored("release/stored/schedule*"), dump_schedule(planned).encode()]


def teccl_input(content):
    read = teccl.read_settings(saved(content))
    assert read.size > 0
    assert read.timing.epoch > 0


def teccl_inputs():
    yield from stored("release/stored/teccl-input.json", "../examples/plans/ndv2.json")
    instance = {"collective": 2, "epoch_type": 2, "epoch_multiplier": 2, "epoch_duration": -1}
    instance |= {"alpha_epoch_duration_ratio_max": 9, "alpha_threshold": 0.2, "num_epochs": 9}
    for name, more in ("AMD", {"switch_copy": False, "collective": 1}), ("DGX2", {}), ("DGX1", {}):
        shape = {"name": name, "chassis": 2, "alpha": [1e-6, 0], "chunk_size": 0.5}
        sections = {"TopologyParams": shape, "GurobiParams": {}, "InstanceParams": instance | more}
        yield json.dumps(sections).encode()


def teccl_output(content):
    teccl.check_output(DIVIDED_MESH if b"volume" in content else MESH, saved(content))


def teccl_outputs():
    _, divided = teccl.solve(DIVIDED_MESH, Method("search"))
    return [*stored("release/stored/teccl-output.json"), json.dumps(divided).encode()]


def state(content):
    """The controller's file, and after `LOG` its write-ahead log."""
    shutil.rmtree("state", ignore_errors=True)
    Path("state").mkdir()
    for name, part in zip(("state/s", "state/s-wal"), content.split(b"LOG"), strict=False):
        saved(part, name)
    with contextlib.closing(StateFile(Path("state/s"))) as file:
        plane = ControlPlane(FABRIC, wall_clock=0)
        Checkpointer(plane, file).save(plane.jobs.values())
    again(StateFile, Path("state/s")).close()


def states():
    """With small pages, so that more changes hit what is stored."""
    with contextlib.closing(sqlite3.connect(saved(STATE.read_bytes()))) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
        yield Path("given").read_bytes()
        database.executescript("PRAGMA journal_mode = WAL; DELETE FROM events")
        yield Path("given").read_bytes() + b"LOG" + Path("given-wal").read_bytes()


def state_records(content):
    """The rows of a file that SQLite finds whole, one on each line."""
    rows = iter(content.decode(errors="replace").split("\n"))
    with contextlib.closing(sqlite3.connect(saved(STATE.read_bytes()))) as database, database:
        database.create_function("next_row", 0, lambda: next(rows, ""))
        for table in TABLES:
            database.execute(f"UPDATE {table} SET document = next_row()")
    state(Path("given").read_bytes())


def stored_records():
    with contextlib.closing(sqlite3.connect(saved(STATE.read_bytes()))) as database:
        tables = (database.execute(f"SELECT document FROM {table}") for table in TABLES)
        return "\n".join(row for rows in tables for (row,) in rows).encode()


def receipt(content):
    """Signed, as anyone can sign for a controller without a token."""
    signer = Signer(None)
    read = signer.read(signer._signature(content) + content)
    assert again(signer.read, signer.sign(read)) == read
    plane = RoutedPlane(wall_clock=0) if read.job.is_routed else ControlPlane(FABRIC, wall_clock=0)
    job = plane.restore_job(read.job, now=0, wall_clock=0, epoch_count=read.epoch_count)
    plane.schedule()
    again(signer.read, signer.sign(Receipt(save_job(job, plane.profile.name, 0), 0)))


def running_job(plane):
    for rank, host in enumerate(["h1", "h3"]):
        place = {"host": host, "udp_port": 9}
        if plane.is_routed:
            place = {"peer": Peer(host, f"10.0.0.{rank + 1}", 9)}
        job = plane.join("job", rank, Terms(2), now=0, **place)
    plane.start(job, 0)
    return job


def receipts():
    for plane in ControlPlane(FABRIC, wall_clock=0), RoutedPlane(wall_clock=0):
        job = running_job(plane)
        for rank in (0, 1) if plane.is_routed else ():
            plane.report_paths(job, rank, {0: 1e-4, 1: 1e-4}, {}, 0)
        signed = Signer(None).sign(Receipt(save_job(job, plane.profile.name, 0), 1))
        yield zlib.decompress(signed[32:])


def message(kind, content):
    """gRPC itself refuses what is not a message."""
    try:
        return kind.FromString(content)
    except DecodeError:
        raise InputError("not a message") from None


@functools.cache
def watched_job():
    return running_job(ControlPlane(FABRIC, wall_clock=0))


def vitals(content):
    lease, calls = message(pb.Lease, content), CallLog()
    report_of(lease)
    watched_job().members[0].activity.take_vitals(taken := vitals_of(lease), 0)
    if taken is not None and lease.vitals.spans:
        calls.add(watched_job(), 0, lease.vitals.spans)
    json.dumps(timeline.build([], [], calls.read(), 0), allow_nan=False)


def leases():
    span = pb.Span(signature=b"\1".ljust(16, b"\0"), calls=1, began=1, agreed=2, ended=3)
    figures = pb.Vitals(clock=4, calls=1, running=1, senders=[pb.Sender()], spans=[span] * 2)
    report = pb.Report(elapsed=3, communicating=2, remaining=1)
    return [pb.Lease(report=report, vitals=figures).SerializeToString()]


def kept_credentials(content):
    saved(content, identity.FILE_NAME).chmod(0o600)
    value = identity.keep_credentials(Path()).worker_value("127.0.0.1:1")
    assert again(access.parse, value).value == value


def made_credentials():
    identity.keep_credentials(Path("made"))
    return [Path("made", identity.FILE_NAME).read_bytes()]


def pem(content):
    """One file as a token, and then as a key with its certificate."""
    with contextlib.suppress(InputError):
        assert credentials.read_token("TOKEN", saved(content)).isascii()
        return
    credentials.read_identity(Path("given"), Path("given"))


def address(content):
    """What WIRESUM_CONTROLLER and --listen hold."""
    text = os.fsdecode(content)
    shown = access.shown(text)
    channel.is_local(text)
    if read := access.parse(text):
        assert again(access.parse, read.value) == read
        assert shown == read.place


def addresses():
    value = access.Access("0" * 32, bytes(32), (("a.example", 1), ("::1", 9560))).value
    return [f' "{value}/"\n'.encode(), b"unix:///run/a.sock", b"[::1]:9560", b"localhost:1"]


def quantity(content):
    text = os.fsdecode(content)
    for parse, unit in (units.parse_rate, "bit"), (units.parse_size, ""), (units.parse_time, "s"):
        with contextlib.suppress(InputError):
            value = parse(text)
            assert again(parse, f"{value}{unit}") == value
            return
    assert 0 <= units.parse_integer(text, 0, 2**64) <= 2**64


def shorthand(content):
    if names_generator(text := os.fsdecode(content)):
        assert generate(text).data["hosts"]


def variables(content):
    pairs = (word.partition("=") for word in os.fsdecode(content).split())
    with mock.patch.object(os, "environ", {name: value for name, _, value in pairs if name}):
        launchers.has_other_ranks()
        pmi.inherited_socket()
        choice.first_node(os.getenv("SLURM_STEP_NODELIST", ""))
        assert set(choice._slurm_ports(environment.job(None))) <= set(range(1, 1 << 16))
        interfaces.allowed_ports()
        environment.priority(None)
        environment.engine_cores(None)
        environment.may_share_memory()
        arithmetic.of_job(environment.rank_and_size(None, None)[1], None, None)
        if os.getenv("MASTER_PORT"):
            choice._master_port()


def lines_of(content):
    """Stands for a connection that delivers these lines, and then closes."""
    unread = content.decode(errors="replace").split("\n")

    def receive(timeout):
        if not unread:
            raise InputError("the connection closed")
        return unread.pop(0)

    return SimpleNamespace(receive=receive, send=lambda line, timeout: None)


def meeting(content):
    """The lines are a greeting, a caller's words, and what rank 0 and rank 1 find in a store."""
    lines, second = lines_of(content), party.Party("job", 1, 2, timeout=60)
    assert tcp._difference(lines.receive(0), second).isprintable()
    with contextlib.suppress(ValueError, RecursionError):  # Rank 0 hangs up.
        tcp._hear(lines, ["0", None])
    on_board = functools.partial(board.meet_on_board, lambda *_: None, lambda _: lines.receive(0))
    with mock.patch("time.sleep"), mock.patch("secrets.token_hex", return_value="mark"):
        party.meet(on_board, replace(second, rank=0), 0, list)
        with contextlib.suppress(Error):  # It may be rank 0's, in any words.
            party.meet(on_board, second, 0, list)


MEETING = b"""\
["wiresum", "other", 2]
[1, "{\\"a\\": 1}"]
["mark", "[1]"]
topic
topic
"""
ANSWERS = [
    json.dumps([["mark"], json.dumps(answer)]).encode()
    for answer in ({"result": [0, 1]}, {"error": "InputError", "message": "no"})
]


def pmi_replies(content):
    second = party.Party("job", 1, 2, timeout=60)
    pmi._meet(pmi._Launcher(lines_of(content), second), second, "0", str)


PMI_REPLIES = b"""\
cmd=response_to_init rc=0
cmd=maxes vallen_max=1024
cmd=my_kvsname kvsname=kvs_1
cmd=get_result rc=-1 msg=key_not_found
cmd=put_result rc=0 msg=success
cmd=barrier_out
cmd=barrier_out
cmd=get_result rc=0 value=%s.""" % zlib.compress(b"[0, 1]").hex().encode()


def c_options(content):
    packets = [option + b"\0" for option in content.split(b"\0")]
    with mock.patch("os.read", side_effect=packets):
        helper.read_options(helper.PROTOCOL, str(len(packets)))


def frame(content):
    for text in describe_frame(content), describe_datagram(content):
        assert text.isprintable()
    assert describe_call(content[:16].ljust(16, b"\0")).isprintable()


def frames():
    udp = bytes(12) + b"\x08\0\x45" + bytes(8) + b"\x11" + bytes(12) + p4.SERVICE_PORT.to_bytes(2)
    return [udp + bytes(4) + bytes(range(1, 81)), b"\x40" + bytes(range(99))]


def p4_json(content):
    """Without the compiler. No text of the program's may become C, and one odd word is `@`."""

    def build(model, target):
        assert "@" not in translate(model)

    with mock.patch("wiresum.softswitch.program.build_library", build):
        load_program.__wrapped__(content)


def p4_programs():
    for program in stored("switch/panel/panel.json", "switch/programs/*[!s].json"):
        yield json.dumps(json.loads(program), separators=(",", ":")).encode()


@functools.cache
def p4info():
    return text_format.Parse(p4.STANDARD.p4info_path.read_text(), p4i.P4Info())


def p4runtime(content):
    """What a write leaves in the switch can be read."""
    updates = message(p4r.WriteRequest, content).updates
    pipeline = Pipeline(p4info(), Datapath(load_program(p4.STANDARD.json_path.read_bytes())))
    for update in updates:
        pipeline.write(update)
        if update.type == p4r.Update.INSERT:
            assert again(list, pipeline.read(update.entity))


def p4runtime_writes():
    actions = {action.preamble.id: action for action in p4info().actions}
    for table in (table for table in p4info().tables if table.match_fields):
        insert = p4r.Update(type="INSERT")
        entry = insert.entity.table_entry
        entry.table_id, entry.action.action.action_id = table.preamble.id, table.action_refs[0].id
        for param in actions[table.action_refs[0].id].params:
            entry.action.action.params.add(param_id=param.id, value=b"\1")
        for key in table.match_fields:
            field = entry.match.add(field_id=key.id)
            if key.match_type == key.EXACT:
                field.exact.value = b"\1"
            elif key.match_type == key.LPM:
                field.lpm.value, field.lpm.prefix_len = b"\1", key.bitwidth
            else:
                field.ternary.value, field.ternary.mask, entry.priority = b"\1", b"\1", 1
        later = (p4r.Update(type=kind, entity=insert.entity) for kind in ("MODIFY", "DELETE"))
        yield p4r.WriteRequest(updates=[insert, *later]).SerializeToString()
    group, counter = p4r.Update(type="INSERT"), p4r.Update(type="MODIFY")
    members = group.entity.packet_replication_engine_entry.multicast_group_entry
    members.multicast_group_id = 1
    members.replicas.add(egress_port=2, instance=3)
    cell = counter.entity.counter_entry
    cell.counter_id, cell.index.index, cell.data.byte_count = p4info().counters[0].preamble.id, 1, 9
    yield p4r.WriteRequest(updates=[group, counter]).SerializeToString()


def fabric_record(content):
    """It names processes that `wiresum down` will signal."""
    saved(content, "fabric.json")
    read = RunDirectory(Path()).read_record()
    assert all(isinstance(number, int) for number in (*read.owner, *read.host_namespaces.values()))


FABRIC_RECORD = b"""{"version": 1, "owner": [7, 99], "lasting": true, "fabric": "local",
"switch": "embedded", "host_namespaces": {"h1": 8}, "switch_namespace": null}"""

# Each parser, and what makes its seeds.
PARSERS = {
    topology: lambda: [*stored("release/stored/topology*"), LEARNING],
    graph: lambda: [*stored("release/stored/graph*", "release/stored/topology-v1*"), STAR],
    jobs: lambda: stored("release/stored/jobs*"),
    workload: lambda: [
        *stored("release/stored/workload*", "../examples/workloads/arrivals.yaml"),
        b"topology: star:2\njobs: [{name: a, workers: 2, tensors: 4kB}]!jobs=1,2!a.stall=~",
        b"topology: star:2\njobs: [{name: a, hosts: [h1], tensors: 4}]!memory=1MB,2MB!compute=1s",
    ],
    schedule: schedules,
    teccl_input: teccl_inputs,
    teccl_output: teccl_outputs,
    state: states,
    state_records: lambda: [stored_records()],
    receipt: receipts,
    vitals: leases,
    kept_credentials: made_credentials,
    pem: lambda: [b"".join(identity.make_identity()), "0123456789abcdef\r\n".encode("utf-16")],
    address: addresses,
    quantity: lambda: [b"941 Mbits/sec", b"1.5e3 KiB", b"1 000 us", b".25 min", b"10GbE", b"+12"],
    shorthand: lambda: [b"star:8", b"Leaf-Spine: 2, 4, 8", b"fattree:4"],
    variables: lambda: [VARIABLES],
    meeting: lambda: [MEETING + each for each in ANSWERS],
    pmi_replies: lambda: [PMI_REPLIES],
    c_options: lambda: [b"job=a\0rank=1\0timeout=2.5\0exact=true\0links=[]"],
    frame: frames,
    p4_json: p4_programs,
    p4runtime: p4runtime_writes,
    fabric_record: lambda: [FABRIC_RECORD],
}
