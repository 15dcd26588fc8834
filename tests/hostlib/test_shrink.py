"""Survivors go on. The campaign tries deaths at random moments; these use real processes."""

import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import wiresum
from support.guides import ROOT
from support.polling import eventually
from support.ranks import Ranks
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, start_fabric

PROLOGUE = "import os, sys, numpy as np, wiresum\ncomm = wiresum.init()\n"


@pytest.fixture
def mixed_job(fabric):
    """Makes a job of four, in which `programs` gives the ranks that are processes of their own."""
    processes, comms = [], []

    def start(programs, timeout=3600):
        job = f"test-{uuid.uuid4().hex[:8]}"
        for rank, program in programs.items():
            place = {"RANK": str(rank), "WORLD_SIZE": "4", "WIRESUM_JOB": job}
            command = [sys.executable, "-uc", PROLOGUE + program]
            processes.append(fabric.popen("h1", command, place, stdout=subprocess.PIPE, text=True))

        def join(rank):
            return wiresum.init(rank=rank, size=4, job=job, controller=fabric.controller)

        comms.extend(each(join, [rank for rank in range(4) if rank not in programs]))
        for comm in comms:
            comm._set_timeout(timeout)
        return processes, comms

    yield start
    for process in processes:
        with process:
            process.kill()
    each(wiresum.Communicator.close, comms)


def each(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def sum_or_shrink(comm, error=wiresum.PeerError):
    """Adds up powers of two until that works, and gives the sum and each shrink's facts."""
    facts, own = [], 1 << comm.rank
    while True:
        try:
            total = comm.allreduce(np.full(5000, own, np.float32))
        except error:
            comm = comm.shrink(timeout=100)
            comm._set_timeout(100)
            facts.append((comm.gone, comm.last_completed))
        else:
            comm.close()
            return np.unique(total).item(), comm.rank, facts


def test_the_survivors_of_a_kill_keep_their_order_and_know_what_to_repeat(fabric, mixed_job):
    _, comms = mixed_job(
        {1: "comm.barrier(); comm.barrier(); comm.recv(np.zeros(1), 0); os.kill(os.getpid(), 9)"}
    )
    each(lambda comm: [comm.barrier(), comm.barrier()], comms)
    assert [comm.collectives_started for comm in comms] == [2] * 3
    comms[0].isend(np.zeros(1), 1)
    assert each(sum_or_shrink, comms) == [(0b1101, rank, [((1,), 2)]) for rank in range(3)]
    with pytest.raises(wiresum.ClosedError):
        comms[0].barrier()
    with Client(fabric.controller) as client:
        assert any(event.message.endswith(", without rank 1") for event in client.events())


@pytest.mark.parametrize(
    "delay", [None, 0.06, *(pytest.param(each, marks=pytest.mark.slow) for each in (0, 0.12))]
)
def test_a_second_death_around_shrink_leaves_the_rest_agreeing(mixed_job, delay):
    dying = f"""
import threading
try:
    comm.barrier()
except wiresum.PeerError:
    if {delay} is not None:
        threading.Timer({delay}, os.kill, [os.getpid(), 9]).start()
        comm.shrink()
        threading.Event().wait(60)
os.kill(os.getpid(), 9)
"""
    _, comms = mixed_job({0: "os.kill(os.getpid(), 9)", 2: dying})
    (first_sum, first_rank, facts), (second_sum, second_rank, same) = each(sum_or_shrink, comms)
    assert (first_sum, first_rank, second_sum, second_rank) == (0b1010, 0, 0b1010, 1)
    assert facts == same
    assert facts in ([((0, 2), 0)], [((0,), 0), ((1,), 0)])


def test_a_rank_that_missed_the_deadline_is_left_out_and_told(mixed_job):
    sleeper = """
os.kill(os.getpid(), 19)
try:
    comm.shrink()
except wiresum.PeerError as error:
    print(error)
"""
    (process,), comms = mixed_job({3: sleeper}, timeout=2)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    results = each(lambda comm: sum_or_shrink(comm, wiresum.DeadlineError), comms)
    assert results == [(0b111, rank, [((3,), 0)]) for rank in range(3)]
    process.send_signal(signal.SIGCONT)
    assert "rank 3 cannot shrink: the other ranks have given up" in process.stdout.readline()


def test_ranks_in_a_call_follow_one_that_shrinks_and_one_that_closed_is_gone(fabric):
    def program(comm):
        if comm.rank == 2:
            return comm.close()
        if comm.rank == 1:
            with pytest.raises(wiresum.PeerError, match="rank 0 was interrupted"):
                comm.recv(np.zeros(1), 0)
        with comm.shrink() as left:
            return left.gone, left.allreduce(np.float32([2e9] + [0.5] * 999))[1]

    with Ranks(fabric, 3, exact=True) as ranks:
        assert ranks.each(program) == [((2,), 1), ((2,), 1), None]


def test_a_busy_rank_is_waited_for_only_until_the_timeout(fabric):
    with Ranks(fabric, 2) as ranks:
        with pytest.raises(wiresum.InputError, match="timeout must be"):
            ranks.comms[0].shrink(timeout=0)
        with ranks.comms[0].shrink(timeout=0.2) as alone:
            assert (alone.size, alone.gone) == (1, (1,))
        with pytest.raises(wiresum.PeerError, match="given up on it"):
            ranks.comms[1].shrink()


def job_names(fabric):
    """Empty while this process's connection still backs off from a controller that was killed."""
    with suppress(wiresum.ControllerError), Client(fabric.controller) as client:
        return [job.name for job in client.jobs()]
    return []


def test_a_rank_that_was_left_out_does_not_go_on_alone_under_a_new_controller():
    """That controller has not heard of the decision, so the rank's receipt restores the old job."""
    sleeper = """
os.kill(os.getpid(), 19)
input()
try:
    print(comm.shrink(timeout=0.2))
except wiresum.Error as error:
    print(error)
"""
    place = {"RANK": "1", "WORLD_SIZE": "2", "WIRESUM_JOB": "old"}
    command = [sys.executable, "-uc", PROLOGUE + sleeper]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with start_fabric(FabricOptions(topology="star:2")) as fabric:
        process = fabric.popen("h1", command, place, **pipes)
        comm = wiresum.init(rank=0, size=2, job="old", controller=fabric.controller)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        with comm, comm.shrink(timeout=0.2) as second, second.shrink():
            fabric.kill_controller()
            fabric.start_controller()
            process.send_signal(signal.SIGCONT)
            assert eventually(lambda: "old" in job_names(fabric))
            assert "the other ranks have given up on it" in process.communicate("\n", 60)[0]


@pytest.mark.slow
def test_the_example_trains_through_a_kill_and_takes_the_replacement_back():
    command = [sys.executable, ROOT / "examples/survivors.py"]
    output = subprocess.check_output(command, text=True, timeout=170)
    after = output.partition("rank 2 died; going on without (2,)")[2].splitlines()
    assert any(": 4 workers" in line for line in after)
    endings = [line for line in after if line.startswith("finished")]
    assert endings == endings[:1] * 4
    assert float([line for line in after if "loss" in line][-1].split()[-1]) < 1e-4
