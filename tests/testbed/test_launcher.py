import contextlib
import io
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.polling import eventually
from support.testbeds import leftovers, private_tmpdir
from wiresum import InputError
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, Job, attach, run_job, start_fabric
from wiresum.testbed.jobs.relay import Relay


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology="leafspine:1,2,2"), separate_switches=True) as started:
        yield started


def run(testbed, script, size, **fields):
    stdout, stderr = io.BytesIO(), io.BytesIO()
    job = Job(command=["sh", "-c", script], size=size, **fields)
    result = run_job(testbed, job, stdout=stdout, stderr=stderr)
    return result, sorted(stdout.getvalue().splitlines()), sorted(stderr.getvalue().splitlines())


def test_workers_get_torchruns_variables_and_ours(fabric):
    script = (
        "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $WIRESUM_HOST;"
        "echo $WIRESUM_JOB $WIRESUM_PRIORITY $MASTER_ADDR $WIRESUM_CONTROLLER $MASTER_PORT >&2"
    )
    result, out, err = run(fabric, script, 3, hosts=["h3", "h1", "h3"], name="train", priority=0)
    assert (result.status, result.failed_rank) == (0, None)
    assert out == [b"[rank 0] 0/3 0/2 0 h3", b"[rank 1] 1/3 0/1 1 h1", b"[rank 2] 2/3 1/2 0 h3"]
    (shared,) = {line.partition(b"] ")[2].decode() for line in err}
    assert shared.split()[:-1] == ["train", "0", "127.0.0.1", fabric.controller]


def test_the_launcher_makes_room_for_its_pipes_or_names_the_limit(fabric):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(list(Path("/proc/self/fd").iterdir()))
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 16, limits[1]))
    try:
        result, out, _ = run(fabric, "echo", 24, hosts=["h1"] * 24)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (result.status, len(out)) == (0, 24)
    with pytest.raises(InputError, match=f"open files, but the limit is {limits[1]}: .*ulimit"):
        run(fabric, "echo", limits[1])


def test_a_failed_workers_status_is_returned_after_the_others_have_spoken(fabric):
    result, out, _ = run(fabric, "[ $RANK = 1 ] && exit 7; sleep 0.1; echo last words", 2)
    assert (result.status, result.failed_rank, out) == (7, 1, [b"[rank 0] last words"])


def test_a_crash_ends_every_worker_and_all_they_started(fabric):
    script = """
        case $RANK in
        0) trap '' TERM; setsid sleep 300 & sleep 300 & touch $TMPDIR/started; wait;;
        1) until rm $TMPDIR/started 2>/dev/null; do sleep 0.01; done; printf oops >&2; kill -9 $$;;
        esac"""
    with private_tmpdir() as tmpdir:
        result, _, err = run(fabric, script, 2, shutdown_timeout=0.5)
        assert (result.status, result.failed_rank) == (128 + signal.SIGKILL, 1)
        assert b"[rank 1] oops" in err
        assert not leftovers(tmpdir)


def test_a_background_process_does_not_hold_up_a_finished_job(fabric):
    with private_tmpdir() as tmpdir:
        result, out, _ = run(fabric, "sleep 300 & seq 50000", 1)
        assert (result.status, len(out)) == (0, 50000)
        assert not leftovers(tmpdir)


def test_a_closed_output_stops_the_job(fabric):
    reader, writer = os.pipe()
    os.close(reader)
    with private_tmpdir() as tmpdir, os.fdopen(writer, "wb", buffering=0) as closed:
        with pytest.raises(BrokenPipeError):
            run_job(fabric, Job(command=["yes"], size=2), stdout=closed, stderr=closed)
        assert not leftovers(tmpdir)


def test_jobs_get_idle_hosts_even_before_their_workers_join(fabric, tmp_path):
    script = f"cd {tmp_path}; touch started; until [ -e finish ]; do sleep 0.01; done"
    with ThreadPoolExecutor() as pool, attach(fabric.controller) as other:
        first = pool.submit(run, other, script, 2)
        try:
            assert eventually((tmp_path / "started").exists)
            second = run(fabric, "true", 3)[0]
        finally:
            (tmp_path / "finish").touch()
        assert first.result()[0].hosts == ("h1", "h2")
    assert second.hosts == ("h3", "h4", "h1")
    assert second.name != first.result()[0].name


def test_a_switch_and_the_controller_can_be_killed_and_restarted(fabric):
    fabric.kill_switch("spine1")
    with Client(fabric.controller) as client:
        assert eventually(lambda: not client.fabric().ready)
    fabric.start_switches(["spine1"])
    fabric.kill_controller()
    fabric.start_controller()
    fabric.wait_ready()
    with Client(fabric.controller) as client:
        assert [(s.kind, s.ready) for s in client.fabric().switches] == [("embedded", True)] * 3


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([(0, b"a"), (1, b"b\n"), (0, b"c\n")], b"[rank 1] b\n[rank 0] ac\n"),
        ([(0, b"\xff\x1b[1m \r\n\n")], b"[rank 0] \xff\x1b[1m \r\n[rank 0] \n"),
        ([(0, b"1%\r2%"), (0, b"\r3%\n")], b"[rank 0] 1%\r2%\r3%\n"),
        ([(0, b"1%\r2%"), (1, b"b\n")], b"[rank 0] 1%\r\n[rank 1] b\n[rank 0] 2%\n"),
        pytest.param([(0, b"x" * 4096)] * 600, b"[rank 0] " + b"x" * 4096 * 600 + b"\n", id="long"),
    ],
)
def test_lines_are_labelled_and_otherwise_unchanged(writes, expected):
    sink = io.BytesIO()
    with contextlib.closing(Relay()) as relay, contextlib.ExitStack() as stack:
        writers = []
        for rank in range(2):
            reader, writer = os.pipe()
            relay.add(os.fdopen(reader, "rb"), sink, rank)
            writers.append(stack.enter_context(os.fdopen(writer, "wb", buffering=0)))
        for rank, data in writes:
            writers[rank].write(data)
            relay.pump(10)
        relay.drain()
    assert sink.getvalue() == expected


def test_a_fault_that_cannot_happen_is_refused():
    with start_fabric(FabricOptions(topology="star:2")) as fabric:
        with pytest.raises(InputError, match="no switch 's9'"):
            fabric.kill_switch("s9")
        with pytest.raises(InputError, match="s1 is running already"):
            fabric.start_switches(["s1"])
        with pytest.raises(InputError, match="controller is running already"):
            fabric.start_controller()
        fabric.kill_controller()
        with pytest.raises(InputError, match="controller is not running"):
            fabric.kill_controller()
