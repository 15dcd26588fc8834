"""A caller that waits serves the socket itself, and the engine's thread does so otherwise."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wiresum
from support.polling import eventually
from support.ranks import Ranks


def engine_threads():
    threads = set()
    for thread in Path("/proc/self/task").iterdir():
        try:
            if (thread / "comm").read_text() == "wiresum-engine\n":
                threads.add(thread)
        except OSError:
            continue  # It has just ended.
    return threads


def nanoseconds(threads):
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


@pytest.fixture(params=[["h1", "h2"], ["h1", "h1"]], ids=["network", "memory"])
def pair(request, fabric):
    others = engine_threads()
    with Ranks(fabric, 2, hosts=request.param) as ranks:
        ranks.engines = engine_threads() - others
        assert len(ranks.engines) == 2
        yield ranks


def add_up(comm):
    """Returns the processor time that the caller used."""
    values, start = np.ones(2_000_000, np.float32), time.thread_time_ns()
    assert comm.allreduce(values)[-1] == 2
    return time.thread_time_ns() - start


def test_a_blocking_caller_does_the_work(pair):
    before = nanoseconds(pair.engines)
    in_callers = sum(sum(pair.each(add_up)) for _ in range(3))
    assert nanoseconds(pair.engines) - before < in_callers


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_work_stays_on_the_engines_own_cores(pair):
    low, high = sorted(os.sched_getaffinity(0))[:2]
    for thread in pair.engines:
        os.sched_setaffinity(int(thread.name), [high])
    before = nanoseconds(pair.engines)
    in_callers = sum(pair.each(lambda comm: os.sched_setaffinity(0, [low]) or add_up(comm)))
    assert nanoseconds(pair.engines) - before > in_callers


def test_a_call_that_follows_a_blocking_one_ends_though_nobody_waits(pair):
    tensors = np.ones((2, 100_000), np.float32)
    works = pair.each(lambda comm: comm.barrier() or comm.iallreduce(tensors[comm.rank]))
    eventually(lambda: (tensors == 2).all())
    assert all(work.wait() is not None for work in works)


def test_an_idle_engine_never_runs(pair):
    def stays_asleep():
        before = nanoseconds(pair.engines)
        time.sleep(0.2)
        return nanoseconds(pair.engines) == before

    pair.each(add_up)
    assert eventually(stays_asleep, 10)


def test_many_threads_wait_at_once(pair):
    def exchange(comm, tag):
        for step in range(30):
            sent, received = np.full(3000 * tag + 1, step), np.empty(3000 * tag + 1, int)
            work = comm.isend(sent, 1 - comm.rank, tag)
            assert (comm.recv(received, 1 - comm.rank, tag) == step).all()
            work.wait()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(exchange, pair.comms * 4, np.arange(8) // 2))


def test_closing_from_another_thread_ends_the_wait_of_the_caller_that_serves(pair):
    comm = pair.comms[0]
    work = comm.ibarrier()
    closer = threading.Timer(0.02, comm._close_now)
    closer.start()
    with pytest.raises(wiresum.Error, match="rank 0 was interrupted or closed"):
        work.wait()
    pair.comms[1].close()
    closer.join()
