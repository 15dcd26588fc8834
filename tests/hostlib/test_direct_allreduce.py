"""A blocking allreduce of a plain array takes a short way, which must not show."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from ml_dtypes import bfloat16

import wiresum
from support.ranks import Ranks


@contextmanager
def blocked(comm, tensor):
    """Gives the future of an allreduce that another thread has posted and now waits for."""
    started, deadline = comm.collectives_started, time.monotonic() + 30
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(comm.allreduce, tensor)
        while comm.collectives_started == started:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        yield future


@pytest.mark.parametrize("dtype", [bfloat16, "f4", ">f4", "f8", "c8", "i4"])
@pytest.mark.parametrize("length", [0, 4, 3000])
def test_it_matches_the_non_blocking_call_of_another_rank(three, dtype, length):
    def run(comm):
        values = np.random.default_rng(comm.rank).uniform(-9, 9, length).astype(dtype)
        for options in ({}, {"op": "avg"}, {"exact": True}, {}):
            wanted = comm.iallreduce(values.copy(), **options).wait()
            start = comm.allreduce if comm.rank else comm.iallreduce
            start(result := values.copy(), **options)
            comm.barrier()
            assert result.tobytes() == wanted.tobytes()

    three.each(run)


def test_each_array_is_checked_although_its_type_and_length_are_known(three):
    def run(comm):
        comm.allreduce(np.ones(4))
        with pytest.raises(wiresum.InputError, match="read-only"):
            comm.allreduce(np.frombuffer(bytes(32)))
        with pytest.raises(wiresum.InputError, match="unknown operator"):
            comm.allreduce(np.ones(4), ["sum"])
        assert comm.allreduce(np.ones(8)[::2]).base.tolist() == [3, 1] * 4
        unaligned = np.zeros(33, np.uint8)[1:].view(float)
        unaligned[:] = 2
        assert (comm.allreduce(unaligned) == 6).all()

    three.each(run)


def test_another_thread_s_call_on_the_same_memory_waits_for_it(three):
    first, *others = three.comms
    tensor = np.ones(4)
    with blocked(first, tensor) as future, ThreadPoolExecutor(1) as pool:
        first.send(np.zeros(1), 1)  # Other memory need not wait.
        others[0].recv(np.zeros(1), 0)
        send = pool.submit(first.send, tensor, 1)
        receipt = others[0].irecv(np.zeros(4), 0)
        with pytest.raises(wiresum.DeadlineError):
            receipt.wait(0.05)
        for work in [comm.iallreduce(np.ones(4)) for comm in others]:
            work.wait()
        assert future.result() is send.result()
    assert receipt.wait().tolist() == [3] * 4


def test_shrink_does_not_count_it_as_completed_once_it_has_failed(fabric):
    with Ranks(fabric, 2) as ranks:
        ranks.each(lambda comm: comm.allreduce(np.ones(4)))
        with blocked(ranks.comms[0], np.ones(4)) as future:
            ranks.comms[1].close()
            with ranks.comms[0].shrink() as survivor:
                assert survivor.last_completed == 1
            assert isinstance(future.exception(), wiresum.Error)
