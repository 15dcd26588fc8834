import socket
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.in_process import InProcess
from support.polling import eventually

JOB = "resnet-50"
WORKER = """
import numpy, time, wiresum
with wiresum.init() as comm:
    comm.allreduce(numpy.ones(352 * 100, numpy.float32))
    comm.barrier()
    print("summed", flush=True)
    time.sleep(100)
"""


@pytest.fixture(scope="module")
def busy():
    """The command, beside a testbed on which a job has summed 100 chunks and still runs."""
    with InProcess() as wiresum:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            wiresum.metrics = f"127.0.0.1:{probe.getsockname()[1]}"
        options = ["--topology", "leafspine:1,2,2", "--slots", 300, "--metrics", wiresum.metrics]
        started = wiresum.json("up", *options)
        wiresum.controller = started["controller"]
        try:
            job = wiresum.start(
                *("run", "-n", 2, "--hosts", "h1,h3", "--job", JOB, "--priority", 5),
                *("--", "python", "-c", WORKER),
                env={"WIRESUM_CONTROLLER": started["controller"]},
            )
            assert "summed" in job.stdout.readline()
            yield wiresum
            job.terminate()
            job.wait()
        finally:
            stopped = wiresum.json("down")
        assert stopped == {"controller": started["controller"], "switch": "embedded"}
        assert wiresum.files_left() == []


def test_jobs(busy):
    report = busy.json("jobs")
    (job,) = report["jobs"]
    assert report["switch"] == "embedded"
    assert (job["name"], job["state"], job["priority"]) == (JOB, "running", 5)
    # A rank that started late is named below the table for some seconds.
    lines = []

    def shows_only_the_table():
        lines[:] = busy.output("jobs").splitlines()
        return len(lines) == 3

    eventually(shows_only_the_table, explain=lambda: lines)
    title, _, row = lines
    assert "embedded" in title
    assert row.split()[:6] == [JOB, "running", "switch", "spine1", "2/2", "5"]


def test_a_dry_run_asks_the_running_fabric(busy):
    report = busy.json("tree", "--dry-run", "--hosts", "h2,h4")
    assert (report["root"], report["shares"], report["server_host"]) == ("spine1", [1], "h2")


def test_tree(busy):
    report = busy.json("tree", JOB)
    assert (report["switch"], report["root"]) == ("embedded", "spine1")
    drawn = busy.in_child("tree", JOB, env={"PYTHONIOENCODING": "ascii"})
    assert drawn.returncode == 0, drawn.stderr
    names = [line.strip("|+-` ").split()[0] for line in drawn.stdout.splitlines()[1:]]
    assert names == ["spine1", "leaf1", "h1", "leaf2", "h3"]


def test_slots(busy):
    pools = {pool["switch"]: pool for pool in busy.json("slots")["pools"]}
    assert [pool["slots"] for pool in pools.values()] == [300] * 3
    assert pools["spine1"]["jobs"][0]["counters"]["completed"] == 100
    rows = [line.split() for line in busy.output("slots").splitlines()]
    assert ["spine1", JOB, "5", "0", "0", "100%", "0", "0"] in rows
    assert busy.json("slots", "--detail")["live_slots"] == []


def test_events_can_be_followed(busy):
    (event,) = busy.json("events")["events"]
    assert (event["kind"], event["job"]) == ("admission", JOB)
    follower = busy.start("events", "--follow")
    assert "embedded" in follower.stdout.readline()
    assert f"admission   {JOB} started with 2 ranks" in follower.stdout.readline()
    program = "import wiresum; wiresum.init()"
    fabric = {"WIRESUM_CONTROLLER": busy.controller}
    solo = busy.in_child("run", "-n", 1, "--job", "solo", "--", "python", "-c", program, env=fabric)
    assert solo.returncode == 0, solo.stderr
    assert follower.stdout.readline().endswith("sums on the hosts: it has one rank\n")
    assert follower.stdout.readline().endswith("departure   solo ended\n")


def test_top_prints_one_reading_when_it_has_no_terminal(busy):
    assert busy.json("top")["jobs"][0]["name"] == JOB
    screen = busy.output("top")
    assert all(word in screen for word in ("Busiest links", "admission", "summed"))


def test_metrics(busy):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{busy.metrics}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    samples = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
    assert samples["wiresum_job_packets_total", "completed", JOB, "spine1"] == 100
    assert samples["wiresum_job_ranks", "live", JOB] == 2
    assert samples["wiresum_switch_slots", "leaf1"] == 300
    assert samples["wiresum_link_bytes_total", "h1", "leaf1"] > 100 * 1514


def test_a_metrics_port_in_use_is_refused(busy, wiresum):
    assert "in use" in wiresum.refusal("up", "--metrics", busy.metrics)


def test_an_unknown_job_is_named_as_typed(busy):
    assert "[red]x[/]" in busy.refusal("tree", "[red]x[/]")


def test_fabric_options_are_not_ignored_beside_a_running_fabric(in_process):
    arguments = ["run", "-n", 1, "--loss", 0.1, "--", "true"]
    assert "--loss" in in_process.refusal(*arguments, env={"WIRESUM_CONTROLLER": "unix:any.sock"})


def test_run_says_when_it_passes_over_the_fabric_that_is_up(busy):
    result = busy.in_child("run", "-n", 1, "--", "true")
    assert result.returncode == 0
    assert f"export WIRESUM_CONTROLLER={busy.controller}" in result.stderr
