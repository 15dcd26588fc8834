"""`wiresum run` gives workers what torchrun does: signals, time to finish and standard input."""

import os
import pty
import select
import signal
import subprocess
import time

import pytest

from support.command import DEADLINE, descendants, survivors
from support.polling import eventually
from wiresum.testbed import FabricOptions, start_fabric

# It reports each signal, and goes on until the file `finish` appears.
PATIENT = """
import os, signal, time
for name in "INT", "QUIT", "TERM", "HUP", "USR1":
    signal.signal(signal.Signals["SIG" + name], lambda n, _: os.write(1, b"got %d\\n" % n))
os.write(1, b"started\\n")
while not os.path.exists("finish"):
    time.sleep(0.02)
print("saving")
open("saved", "w").close()
"""
CHECKPOINTING = """
import signal, time, numpy, wiresum
stop = []
signal.signal(signal.SIGINT, lambda *_: stop.append(1))
with wiresum.init() as comm:
    print("started")
    while not comm.allreduce(numpy.array([len(stop)]))[0]:
        time.sleep(0.02)
    time.sleep(3.5)
    print("saved", comm.allreduce(numpy.ones(100_000, "f4")).sum())
"""
DEBUGGED = """
import os, signal
if os.environ["RANK"] == "1":
    breakpoint()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # pdb leaves its own.
    input("sure? ")
"""


@pytest.fixture(scope="module")
def fabric():
    with start_fabric(FabricOptions(topology="star:2")) as started:
        yield started


@pytest.fixture
def start(wiresum, fabric):
    def start(*arguments, size=1, env=None, prefix=(), **popen):
        env = {"WIRESUM_CONTROLLER": fabric.controller, **(env or {})}
        prefix = ["env", "--default-signal", *prefix]
        return wiresum.start("run", "-n", size, *arguments, env=env, prefix=prefix, **popen)

    (wiresum.folder / "patient.py").write_text(PATIENT)
    yield start
    (wiresum.folder / "finish").touch()


def expect(process, line):
    assert process.stdout.readline() == f"[rank 0] {line}\n"


def finish(wiresum, process):
    """The status, once the worker has been let go and has saved its work."""
    (wiresum.folder / "finish").touch()
    status = process.wait(DEADLINE)
    assert (wiresum.folder / "saved").exists()
    return status


def test_a_throwaway_fabric_serves_the_workers_after_ctrl_c(wiresum):
    process = wiresum.start("run", "-n", 2, "python", "-c", CHECKPOINTING, process_group=0)
    assert all("started" in process.stdout.readline() for _ in range(2))
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate(timeout=DEADLINE)
    assert (process.returncode, output.count("saved 200000.0")) == (130, 2)
    assert errors == "wiresum: giving rank 0, rank 1 up to 30 s to finish; Ctrl-C ends the wait\n"
    assert wiresum.files_left() == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1])
def test_the_same_signal_is_passed_on_once_even_through_a_shell(wiresum, start, number):
    process = start("sh", "-c", "ulimit -c 0; python patient.py; true")
    expect(process, "started")
    process.send_signal(number)
    expect(process, f"got {number:d}")
    process.terminate()
    assert finish(wiresum, process) == 128 + number
    assert process.stdout.read() == "[rank 0] saving\n"


def test_the_others_may_finish_after_a_failure_and_a_signal_leaves_them_their_time(wiresum, start):
    script = "[ $RANK = 0 ] && exec python patient.py; read line; exit 7"
    process = start("sh", "-c", script, size=2, stdin=subprocess.PIPE)
    expect(process, "started")
    process.stdin.close()
    expect(process, "got 15")
    process.terminate()
    assert "giving rank 0 up to 30 s" in process.stderr.readline()
    assert finish(wiresum, process) == 143
    assert process.stdout.read() == "[rank 0] saving\n"


def test_a_second_ctrl_c_kills_the_workers(start):
    process = start("--shutdown-timeout", 10 * DEADLINE, "python", "patient.py")
    expect(process, "started")
    process.send_signal(signal.SIGINT)
    expect(process, "got 2")
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 130
    assert process.stderr.read().endswith("wiresum: killed rank 0\n")


def test_the_timeout_holds_while_nobody_reads_the_output(wiresum, start):
    script = "trap '' TERM; echo $$; exec yes"
    process = start("sh", "-c", script, env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0.2"})
    worker = int(process.stdout.readline().split()[-1])
    process.terminate()
    assert survivors([worker], seconds=20) == []
    assert process.communicate(timeout=DEADLINE)[1].endswith("wiresum: killed rank 0\n")
    assert process.returncode == 143


def test_workers_finish_though_the_signal_also_ended_the_reader_of_their_output(wiresum, start):
    process = start("python", "patient.py")
    expect(process, "started")
    process.send_signal(signal.SIGINT)
    expect(process, "got 2")
    process.stdout.close()
    assert finish(wiresum, process) in (130, 141)
    assert "Error" not in process.stderr.read()


def test_a_background_process_that_ignores_ctrl_c_is_not_waited_for(wiresum, start):
    script = "(touch started; exec sleep 1000) & wait"
    process = start("--shutdown-timeout", 10 * DEADLINE, "sh", "-c", script)
    assert eventually((wiresum.folder / "started").exists)
    children = descendants(process.pid)
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 130
    assert survivors(children, seconds=5) == []


def test_nohup_keeps_the_job_running(wiresum, start):
    process = start("python", "patient.py", prefix=["nohup"])
    expect(process, "started")
    process.send_signal(signal.SIGHUP)
    assert finish(wiresum, process) == 0


@pytest.mark.parametrize("seconds", ["-1", "nan"])
def test_a_bad_timeout_is_refused(in_process, seconds):
    refusal = in_process.refusal("run", "-n", 1, "--shutdown-timeout", seconds, "true")
    assert f"must be 0 or more seconds, not {seconds}" in refusal


def test_any_rank_can_read_a_file_and_lines_stay_whole(wiresum, start):
    (wiresum.folder / "input").write_bytes(b"caf\xc3\xa9\n")
    script = 'printf "read "; sleep 0.4; if [ $RANK = 1 ]; then cat; else echo nothing; fi'
    with (wiresum.folder / "input").open() as file:
        output, _ = start("sh", "-c", script, size=2, stdin=file).communicate(timeout=DEADLINE)
    assert sorted(output.splitlines()) == ["[rank 0] read nothing", "[rank 1] read café"]


def read_until(descriptor, ending):
    seen = b""
    while not seen.endswith(ending):
        assert select.select([descriptor], [], [], DEADLINE)[0], seen
        more = os.read(descriptor, 1)
        assert more, seen
        seen += more
    return seen


def test_a_prompt_reaches_a_pipe_before_its_answer(start):
    process = start("python", "-c", "print(input('name? ').upper())", stdin=subprocess.PIPE)
    assert read_until(process.stdout.fileno(), b"? ") == b"[rank 0] name? "
    assert process.communicate("ada\n", timeout=DEADLINE) == ("ADA\n", "")


def test_a_rank_can_be_debugged_at_a_terminal(start):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    try:
        process = start("python", "-c", DEBUGGED, size=2, prefix=["setsid", "--ctty"], **streams)
        read_until(keyboard, b"[rank 1] (Pdb) ")
        os.write(keyboard, b"p 6 * 7\n")
        assert b"42" in read_until(keyboard, b"(Pdb) ")
        os.write(keyboard, b"continue\n")
        read_until(keyboard, b"sure? ")
        os.write(keyboard, b"\x03")
        read_until(keyboard, b"[rank 1] KeyboardInterrupt")
        assert process.wait(DEADLINE) == 130
    finally:
        os.close(keyboard)
        os.close(terminal)
