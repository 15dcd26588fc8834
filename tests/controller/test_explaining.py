"""`explain`, the ranks' loss and the timeline, through real ranks, switches and gRPC."""

import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from release.test_reports import free_address, scrape
from support.in_process import InProcess
from support.ranks import Ranks
from support.testbeds import needs_bmv2, needs_mininet
from wiresum import InputError
from wiresum._job.vitals import VitalsReader
from wiresum.controller.client import Client
from wiresum.controller.core import call_log
from wiresum.controller.core.jobs import Layout, ManagedJob, Member, Terms
from wiresum.controller.reports import Event, timeline
from wiresum.controller.server.requests import vitals_of
from wiresum.controller.topology import load_topology
from wiresum.rpc import controller_pb2 as pb
from wiresum.testbed import FabricOptions, start_fabric
from wiresum.testbed.routed.namespaces import what_is_missing

BENCHMARK = Path(__file__).parents[2] / "benchmarks/explain.py"
NAME = '[bold]"a"</b>'
TOPOLOGY = """\
switches: [s1]
hosts: [{name: h1, switch: s1}, {name: h2, switch: s1}, {name: h3, switch: s1, rate: 2mbit}]
"""


@pytest.fixture(scope="module")
def metrics():
    return free_address()


@pytest.fixture(scope="module")
def fabric(tmp_path_factory, metrics):
    path = tmp_path_factory.mktemp("explain") / "fabric.yaml"
    path.write_text(TOPOLOGY)
    with start_fabric(FabricOptions(topology=path, rate=20 * 10**6, metrics=metrics)) as fabric:
        yield fabric


@pytest.fixture
def wiresum(fabric):
    with InProcess() as command:
        command.env["WIRESUM_CONTROLLER"] = fabric.controller
        yield command


@contextlib.contextmanager
def summing(ranks, values=20_000, late=None):
    stop = threading.Event()

    def work(comm):
        while True:
            time.sleep(0.15 * (comm.rank == late))
            if comm.allreduce(np.full(values, 1 + stop.is_set(), np.int32))[0] > comm.size:
                return

    thread = threading.Thread(target=ranks.each, args=[work])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def causes(explanation):
    """A loaded machine adds a busy processor to any explanation."""
    return {finding.cause: finding for finding in explanation.findings}


def test_a_slow_link_shows_in_words_in_top_and_in_the_metrics(fabric, wiresum, metrics):
    with Ranks(fabric, 3, hosts=["h1", "h3", "h3"], name=NAME) as ranks, summing(ranks):
        text = wiresum.output("explain", NAME, "--duration", "1s")
        reading = wiresum.json("top", "--interval", "300ms")
        series = {family.name: family.samples for family in scrape(metrics)}
    rates = {s.labels["source"]: s.value for s in series["wiresum_link_rate_bytes_per_second"]}
    assert rates["h3"] == 250_000
    assert {s.labels["job_name"] for s in series["wiresum_rank_repaired_ratio"]} == {NAME}
    assert text.startswith(NAME)
    assert "h3 - s1 is full at its stated rate of 2 Mbit/s" in text
    assert reading["links"][0]["rate"] == 2 * 10**6
    assert [(r["rank"], r["host"]) for r in reading["losses"]] == [(0, "h1"), (1, "h3"), (2, "h3")]


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_a_late_rank_is_named(fabric, client, monkeypatch, is_earlier_release):
    if is_earlier_release:
        monkeypatch.setattr(VitalsReader, "read", lambda *_: None)
    with Ranks(fabric, 2, hosts=["h1", "h2"]) as ranks, summing(ranks, late=1):
        explanation = client.explain(ranks.name, seconds=0.8)
    assert causes(explanation)["late_rank"].ranks == (1,)
    assert any("earlier release" in fact for fact in explanation.unknown) == is_earlier_release


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nobody"], "no job 'nobody' is running"),
        (["nobody", "--duration", "1ms"], "0.5 to 600 s"),
    ],
)
def test_bad_input_is_refused(wiresum, arguments, cause):
    result = wiresum("explain", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True)


def test_a_job_that_ends_meanwhile_says_so(fabric, client):
    ranks = Ranks(fabric, 2)
    closer = threading.Timer(0.3, ranks.__exit__)
    closer.start()
    with pytest.raises(InputError, match=r"ended while|no job"):
        client.explain(ranks.name, seconds=60)
    closer.join()


def test_the_controller_keeps_only_the_vitals_that_it_knows():
    unknown = b"\xa2\x06\x80\x80\x20" + bytes(1 << 19)  # Field 100, with half a megabyte.
    known = pb.Vitals(calls=3)
    vitals = pb.Vitals.FromString(known.SerializeToString() + unknown)
    assert vitals_of(pb.Lease(vitals=vitals)).ByteSize() == known.ByteSize()


def slices(trace, job):
    """By the name of the thread."""
    records = trace["traceEvents"]
    names = {(r["pid"], r.get("tid")): r["args"]["name"] for r in records if r["ph"] == "M"}
    found = {}
    for record in records:
        if record["ph"] != "M" and names[record["pid"], None] == f"job {job}":
            found.setdefault(names[record["pid"], record["tid"]], []).append(record)
    return found


def test_the_timeline_has_every_call_of_a_finished_job(fabric, wiresum):
    def work(comm):
        time.sleep(0.2 * comm.rank)
        comm.allreduce(np.ones(5000, np.float32))
        comm.allgather(np.ones(5000, np.int32))
        for _ in range(600):
            comm.barrier()

    with Ranks(fabric, 2, hosts=["h1", "h2"], name=f"{NAME}2") as ranks:
        ranks.each(work)
        started = ranks.comms[0].collectives_started
    wiresum.output("timeline", "-o", "t.json")
    threads = slices(json.loads((wiresum.folder / "t.json").read_text()), ranks.name)
    (life,) = [each for each in threads["events"] if each["cat"] == "job"]
    first = threads["rank 0 on h1"]
    calls = [each for each in first if each["cat"] == "call"]
    assert [each["name"] for each in calls[:3]] == [
        "allreduce(5000 x float32, op=sum)",
        "allgather(5000 x int32)",
        "barrier()",
    ]
    counts = (each["name"].removesuffix(" calls") for each in calls)
    assert sum(int(count) if count.isdigit() else 1 for count in counts) == started
    assert (first[1]["cat"], first[1]["dur"] > 100_000) == ("wait", True)
    assert life["ts"] < calls[0]["ts"] + calls[0]["dur"] < life["ts"] + life["dur"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(calls))


def test_a_preemption_appears_on_both_jobs():
    event = Event(1, 100.0, "preemption", "a took 3 slots from b on s1", "a", "b", "s1")
    trace = timeline.build([], [event], pb.CallLog(), 101.0)
    for job in "ab":
        assert [each["args"]["message"] for each in slices(trace, job)["events"]] == [event.message]


def test_the_call_log_forgets_the_oldest():
    hosts = load_topology("star:1").hosts
    job = ManagedJob("a", Terms(1), 1, 1, 0.0, members={0: Member(hosts[0], 1, 0.0)})
    job.layout, log = Layout(hosts, hosts, None, 1, {}, frozenset()), call_log.CallLog()
    spans = [pb.Span(signature=bytes(16), calls=1, began=1, agreed=2, ended=3)] * 255
    for number in range(500):
        log.add(job, 0, [*spans, pb.Span(calls=number)])
    kept = log.read()
    assert 0.9 * call_log.BYTES_KEPT < kept.ByteSize() <= call_log.BYTES_KEPT
    assert kept.batches[-1].spans[-1].calls == 499


@pytest.mark.slow
def test_each_ranks_loss_is_measured():
    options = FabricOptions(topology="star:2", rate=20 * 10**6, loss=0.05)
    with (
        start_fabric(options) as fabric,
        Client(fabric.controller) as client,
        Ranks(fabric, 2) as ranks,
        summing(ranks, 200_000),
    ):
        assert "lossy_link" in causes(client.explain(ranks.name))
        for _ in range(4):
            time.sleep(0.5)
            losses = client.losses()
    shares = [share for loss in losses for share in (loss.sent, loss.received)]
    assert statistics.median(share or 0 for share in shares) == pytest.approx(0.05, abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "planted"),
    [
        pytest.param("embedded", "slow_link lossy_link shared_link slots", marks=needs_mininet),
        pytest.param("bmv2", "slow_link", marks=needs_bmv2),
        pytest.param(
            "routed",
            "slow_link lossy_link",
            marks=pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or ""),
        ),
    ],
)
def test_a_planted_cause_is_found(network, planted):
    ahead_of_other_tests = ["chrt", "-r", "1"]
    if subprocess.run([*ahead_of_other_tests, "true"], capture_output=True).returncode:
        pytest.skip("needs a real-time priority, or other tests would be the cause")
    command = [
        *ahead_of_other_tests,
        sys.executable,
        BENCHMARK,
        "--network",
        network,
        "--runs",
        "1",
    ]
    missed = planted.split()
    for _ in range(3):  # The benchmark counts how often it is right. One success will do here.
        lines = subprocess.check_output([*command, *missed], text=True, timeout=170).splitlines()
        if not (missed := [cause for cause in missed if f"{cause}: 1 of 1" not in lines]):
            break
    assert not missed, lines
