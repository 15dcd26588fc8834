import os
import signal
import subprocess
import sys
import textwrap
import uuid

import numpy as np
import pytest

import wiresum
from support.ranks import Ranks


@pytest.mark.parametrize(
    ("odd_call", "described"),
    [
        (lambda comm: comm.allreduce(np.ones(7, np.float32)), "allreduce(7 x float32, op=sum)"),
        (lambda comm: comm.allreduce(np.ones(9000, np.int32)), "allreduce(9000 x int32, op=sum)"),
        (lambda comm: comm.allreduce(np.ones(9000, np.float32), "max"), "float32, op=max)"),
        (lambda comm: comm.allreduce(np.ones(9000, np.float32), exact=True), "exact=True)"),
        (lambda comm: comm.barrier(), "barrier()"),
    ],
    ids=["length", "type", "operator", "exact", "kind"],
)
def test_every_rank_learns_who_gave_what(three, odd_call, described):
    tensors = np.ones((3, 9000), np.float32)
    errors = three.errors(
        lambda comm: odd_call(comm) if comm.rank == 1 else comm.allreduce(tensors[comm.rank])
    )
    for error in errors:
        assert isinstance(error, wiresum.MismatchError)
        assert "rank 0, rank 2 called allreduce(9000 x float32, op=sum); rank 1 called" in str(
            error
        )
        assert str(error).endswith(described)
    assert (tensors == 1).all()
    assert (three.allreduce(list(tensors)) == 3).all()


def test_a_late_rank_is_named_and_the_communicator_then_refuses(fabric):
    with Ranks(fabric, 3, timeout=2) as ranks:
        errors = ranks.errors(lambda comm: comm.rank == 2 or comm.allreduce(np.ones(5)))
        expected = "collective 1, allreduce(5 x float64, op=sum), timed out: rank 2 had not made"
        for error in errors[:2]:
            assert isinstance(error, wiresum.DeadlineError)
            assert expected in str(error)
        # Until the news reaches rank 2, it would answer a call from the handshakes that it holds.
        with pytest.raises(wiresum.Error, match="rank 2 had not made the call"):
            ranks.comms[2].recv(np.zeros(1), 0)
        for error in ranks.errors(lambda comm: comm.barrier()):
            assert "rank 2 had not made the call" in str(error)
        assert ranks.comms[0].stats().bytes_sent > 0


def test_a_rank_that_closed_is_named_without_waiting_for_the_timeout(fabric):
    with Ranks(fabric, 2, timeout=3600) as ranks:
        ranks.comms[1].close()
        with pytest.raises(wiresum.PeerError, match="rank 1 closed its communicator"):
            ranks.comms[0].barrier()


def test_a_wait_with_its_own_timeout_leaves_the_collective_running(three):
    work = three.comms[0].iallreduce(np.ones(1))
    with pytest.raises(wiresum.DeadlineError, match="still running"):
        work.wait(0.01)
    assert not work.done()
    three.each(lambda comm: comm.rank and comm.allreduce(np.ones(1)))
    assert work.wait() == 3
    assert work.done()


def test_close_finishes_pending_work_and_then_calls_are_refused(fabric):
    tensors = np.ones((2, 100_000), np.float32)
    with Ranks(fabric, 2) as ranks:
        ranks.each(lambda comm: comm.iallreduce(tensors[comm.rank, ::2]))
    assert (tensors[:, ::2] == 2).all()
    comm = ranks.comms[0]
    comm.close()
    assert comm.stats().chunks_in_switch > 0
    with pytest.raises(wiresum.ClosedError, match="closed"):
        comm.allreduce(np.ones(1))
    with pytest.raises(wiresum.ClosedError, match="closed"):
        comm.barrier()


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ({}, {"RANK": ""}, "no rank and size"),
        ({}, {"RANK": "one"}, "RANK must be a whole number"),
        ({}, {"WIRESUM_CONTROLLER": ""}, "set WIRESUM_CONTROLLER"),
        ({}, {"WIRESUM_ALGORITHM": "tree"}, "WIRESUM_ALGORITHM must be one of"),
        ({"rank": 2}, {}, "rank 2"),
        ({"priority": 1.5}, {}, "priority must be"),
        ({"timeout": 0}, {}, "timeout must be"),
        ({"timeout": float("nan")}, {}, "timeout must be"),
    ],
)
def test_bad_settings_are_named(fabric, monkeypatch, arguments, variables, cause):
    defaults = {"RANK": "0", "WORLD_SIZE": "2", "WIRESUM_CONTROLLER": fabric.controller}
    for name, value in (defaults | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(wiresum.InputError, match=cause):
        wiresum.init(**arguments)


@pytest.fixture
def with_process(fabric):
    """Starts a program as rank 1 of two, and joins as rank 0."""
    started = []

    def start(program):
        job = f"test-{uuid.uuid4().hex[:8]}"
        prologue = "import os, numpy as np, wiresum\ncomm = wiresum.init(rank=1, size=2)\n"
        process = subprocess.Popen(
            [sys.executable, "-uc", prologue + textwrap.dedent(program)],
            env=os.environ | {"WIRESUM_CONTROLLER": fabric.controller, "WIRESUM_JOB": job},
            stdout=subprocess.PIPE,
            text=True,
        )
        comm = wiresum.init(rank=0, size=2, controller=fabric.controller, job=job, timeout=3600)
        started.append((process, comm))
        return process, comm

    yield start
    for process, comm in started:
        with process, comm:
            process.kill()


def test_a_killed_rank_is_named_without_waiting_for_the_timeout(with_process):
    _, comm = with_process("comm.barrier(); os.kill(os.getpid(), 9)")
    with pytest.raises(wiresum.PeerError, match="rank 1 died"):
        [comm.barrier(), comm.barrier()]


def test_ctrl_c_interrupts_a_blocked_call_and_the_peer_is_told(with_process):
    process, comm = with_process("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, print, ["blocked"]).start()
        try:
            comm.barrier()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert process.stdout.readline() == "blocked\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "interrupted\n"
    with pytest.raises(wiresum.PeerError, match="rank 1 was interrupted"):
        [comm.barrier(), comm.barrier()]


def test_a_forked_child_neither_uses_nor_breaks_the_communicator(with_process):
    process, comm = with_process("""
        work = comm.iallreduce(np.ones(5000, np.float32))
        if os.fork() == 0:
            for call in (comm.barrier, work.wait):
                try:
                    call()
                except wiresum.ClosedError as error:
                    print(error)
            comm.close()
            raise SystemExit
        print(os.wait()[1])
        print(comm.allreduce(work.wait()).max())
    """)
    refusal = "a forked child cannot use its parent's communicator\n"
    assert [process.stdout.readline() for _ in range(3)] == [refusal, refusal, "0\n"]
    assert comm.allreduce(comm.allreduce(np.ones(5000, np.float32))).min() == 4
    assert process.communicate(timeout=60)[0] == "4.0\n"


def test_importing_loads_nothing_heavy():
    program = "import sys, wiresum; wiresum.init; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"finsy", "torch", "networkx", "highspy", "ml_dtypes"} & set(modules)
