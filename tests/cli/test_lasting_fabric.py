import pytest

from support.command import Command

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
    with Command() as wiresum:
        started = wiresum.json("up", "--topology", "leafspine:1,2,2", "--slots", 300)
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
    title, _, row = busy.output("jobs").splitlines()
    assert "embedded" in title
    assert row.split()[:5] == [JOB, "running", "spine1", "2/2", "5"]


def test_tree(busy):
    report = busy.json("tree", JOB)
    assert (report["switch"], report["root"]) == ("embedded", "spine1")
    drawn = busy.output("tree", JOB, env={"PYTHONIOENCODING": "ascii"}).splitlines()
    names = [line.strip("|+-` ").split()[0] for line in drawn[1:]]
    assert names == ["spine1", "leaf1", "h1", "leaf2", "h3"]


def test_slots(busy):
    pools = {pool["switch"]: pool for pool in busy.json("slots")["pools"]}
    assert [pool["slots"] for pool in pools.values()] == [300] * 3
    assert pools["spine1"]["jobs"][0]["counters"]["completed"] == 100
    rows = [line.split() for line in busy.output("slots").splitlines()]
    assert [row[-1] for row in rows if row[:2] == ["spine1", JOB]] == ["100"]


def test_an_unknown_job_is_named_as_typed(busy):
    assert "[red]x[/]" in busy.refusal("tree", "[red]x[/]")


def test_fabric_options_are_not_ignored_beside_a_running_fabric(wiresum):
    arguments = ["run", "-n", 1, "--loss", 0.1, "--", "true"]
    assert "--loss" in wiresum.refusal(*arguments, env={"WIRESUM_CONTROLLER": "unix:any.sock"})
