"""C programs as ranks, under the sanitizers. scenarios.c has most of the checks."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import wiresum
from support.c_programs import build_program
from support.descriptors import open_files
from support.polling import eventually

ERROR, INPUT, DEADLINE, PEER, CONTROLLER, CLOSED = 1, 2, 4, 5, 6, 7


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    return build_program("scenarios", tmp_path_factory.mktemp("scenarios"))


@pytest.fixture
def job(fabric):
    return {"controller": fabric.controller, "job": uuid.uuid4().hex[:8], "size": 2, "timeout": 100}


@pytest.fixture
def start(scenarios, job):
    with contextlib.ExitStack() as stack:

        def start(scenario, *words, program=scenarios, env=None, pass_fds=(), **options):
            words = [*(f"{name}={value}" for name, value in (job | options).items()), *words]
            process = subprocess.Popen(
                [program, scenario, *words],
                env=os.environ | (env or {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                pass_fds=pass_fds,
                process_group=0,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def stuck(start, job):
    """Makes a C rank that waits in a barrier, and the Python rank that it waits for."""
    with contextlib.ExitStack() as stack:

        def stuck(scenario="stuck", **options):
            process = start(scenario, rank=0, **options)
            comm = stack.enter_context(wiresum.init(rank=1, **job))
            assert process.stdout.readline() == "waiting\n"
            return process, comm

        yield stuck


def helper_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0])


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def failure(process):
    status, text = process.communicate(timeout=100)[0].split(" ", 1)
    assert process.returncode == 0
    return int(status), text


def test_bad_input_pending_calls_threads_signals_and_forks(start):
    ranks = [start("everything", rank=rank) for rank in range(2)]
    assert [process.wait(100) for process in ranks] == [0, 0]


@pytest.mark.slow
def test_threads_do_not_race(start, tmp_path):
    program = build_program("scenarios", tmp_path, sanitizers=["-g", "-fsanitize=thread"])
    ranks = [start("everything", rank=rank, program=program) for rank in range(2)]
    assert [process.wait(100) for process in ranks] == [0, 0]


def test_a_dead_helper_is_named(stuck):
    process, _ = stuck()
    helper = helper_of(process)
    os.kill(helper, signal.SIGKILL)
    assert failure(process) == (ERROR, f"the helper process {helper} was killed by signal 9\n")


@pytest.mark.slow
def test_a_stopped_helper_is_given_up_on_but_a_waiting_one_is_not(stuck, job):
    patient, comm = stuck()
    job["job"] += "-stopped"
    process, _ = stuck()
    os.kill(helper_of(process), signal.SIGSTOP)
    status, text = failure(process)
    assert (status, "no sign of life for 60 s" in text) == (DEADLINE, True)
    comm.close()
    assert failure(patient)[0] == PEER


def test_the_helper_keeps_no_file_of_the_program_and_ends_with_it(stuck):
    reader, writer = os.pipe()
    with open(reader), open(writer):  # noqa: PTH123
        process, comm = stuck("stuck_with_child", pass_fds=[writer])
        pipe = f"pipe:[{os.fstat(writer).st_ino}]"
    helper = helper_of(process)
    assert pipe not in open_files(helper)
    process.kill()
    assert eventually(lambda: has_ended(helper), timeout=20)
    with pytest.raises(wiresum.PeerError, match="rank 0"):
        comm.barrier(), comm.barrier()


def test_no_option_shows_in_the_process_list(stuck, job):
    process, _ = stuck()
    files = [Path(f"/proc/{helper_of(process)}", name) for name in ("cmdline", "environ")]
    assert not [file for file in files if job["controller"].encode() in file.read_bytes()]


def test_a_signal_handler_can_abort(stuck):
    process, comm = stuck()
    process.send_signal(signal.SIGINT)
    assert failure(process) == (CLOSED, "the communicator was aborted\n")
    with pytest.raises(wiresum.PeerError, match="rank 0"):
        comm.barrier(), comm.barrier()


@pytest.mark.slow
def test_an_abort_ends_the_wait_for_a_subgroup(stuck):
    process, _ = stuck("stuck_in_subgroup")
    process.wait(9)  # After 10 s, closing would kill a helper that was still joining.
    assert failure(process) == (CLOSED, "the communicator was aborted\n")


@pytest.mark.slow
def test_the_python_may_be_a_script_that_stays(stuck, tmp_path):
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit\n')
    script.chmod(0o755)
    process, comm = stuck(env={"WIRESUM_PYTHON": str(script)})
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    comm.barrier(), comm.barrier()
    assert process.wait(100) == 0


@pytest.mark.slow
def test_a_late_rank_is_named(stuck):
    status, text = failure(stuck(timeout=5)[0])
    assert (status, "rank 1 had not made the call" in text) == (DEADLINE, True)


@pytest.mark.parametrize(
    ("option", "env", "status", "words"),
    [
        ("rank=0", {"WIRESUM_PYTHON": "/no/python"}, ERROR, "/no/python: No such file"),
        ("rank=0", {"WIRESUM_PYTHON": "false"}, ERROR, "run by false, has ended"),
        ("colour=red", {}, INPUT, "'colour=red' is not name=value with one of rank, size"),
        ("control=wiresum://secret@a:1", {}, INPUT, "'wiresum://...' is not name=value"),
        pytest.param("job=" + "x" * 20_000, {}, INPUT, "one has over 16000 bytes", id="long"),
        pytest.param("rank=first", {}, INPUT, "not 'first'", marks=pytest.mark.slow),
        pytest.param("controller=unix:/no/one", {}, CONTROLLER, "/no/one", marks=pytest.mark.slow),
    ],
)
def test_why_it_cannot_join(start, option, env, status, words):
    found, text = failure(start("stuck", option, env=env, rank=0, timeout=2))
    assert (found, words in text) == (status, True), text
