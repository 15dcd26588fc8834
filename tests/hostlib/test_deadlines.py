"""Which calls can time out, and when. Most of this runs in virtual time, with a timeout of 4 s."""

import numpy as np
import pytest

import wiresum
from support.ranks import Ranks
from support.simulated_ranks import finish, simulate
from support.testbeds import eventually

LONG = 300_000  # A message of this many bytes waits for its receive.


def outcome(works):
    try:
        return (yield from finish(works))
    except wiresum.Error as error:
        return error


@pytest.mark.parametrize("source", [0, None])
def test_a_receive_that_nobody_waits_for_outlasts_the_timeout(source):
    def program(comm):
        listener = comm.irecv(np.zeros(1), source) if comm.rank else None
        yield 30
        (total,) = yield from finish([comm.iallreduce(np.ones(1))])
        yield 30
        (message,) = yield from finish([listener or comm.isend(total, 1)])
        return message.item()

    assert simulate(program, 2, timeout=4) == [2, 2]


def test_so_does_a_send():
    def program(comm):
        send = None if comm.rank else comm.isend(np.ones(LONG, np.uint8), 1)
        yield 30
        (message,) = yield from finish([send or comm.irecv(np.zeros(LONG, np.uint8), 0)])
        return message.sum()

    assert simulate(program, 2, timeout=4) == [LONG, LONG]


def test_a_receive_times_out_from_the_start_of_the_wait_and_blames_only_its_sender():
    def program(comm):
        if comm.rank:
            yield 100
            return None
        wanted, other = comm.irecv(np.zeros(1), 1), comm.irecv(np.zeros(1), 2)
        yield 30
        error = yield from outcome([wanted])
        return round(comm.now()), str(error), other.done()

    message = "recv from rank 1 with tag 0 timed out: rank 1 had not made the call"
    assert simulate(program, 3, timeout=4)[0] == (34, message, True)


@pytest.mark.parametrize(
    "start",
    [
        lambda comm: comm.ibarrier(),
        lambda comm: comm.ialltoall(np.ones(2 * LONG, np.uint8)),
        lambda comm: (comm.isend if comm.rank else comm.irecv)(np.ones(LONG), 1 - comm.rank),
    ],
    ids=["barrier", "alltoall", "message"],
)
@pytest.mark.parametrize(
    ("own", "ends_at", "fails"), [(60, 30, False), (20, 20, True), (1, 1, True)]
)
def test_a_call_may_have_a_timeout_of_its_own(start, own, ends_at, fails):
    def program(comm):
        yield 30 * comm.rank
        work = start(comm)
        work._set_timeout(own)
        result = yield from outcome([work])
        return round(comm.now()), isinstance(result, wiresum.DeadlineError)

    assert simulate(program, 2, timeout=4)[0] == (ends_at, fails)


def test_a_call_behind_a_long_one_gets_its_whole_timeout_afterwards():
    def program(comm):
        yield 30 * comm.rank
        works = [comm.ibarrier()]
        works[0]._set_timeout(60)
        if not comm.rank:
            works.append(comm.ialltoall(np.ones(2)))
        error = yield from outcome(works)
        yield 100 * comm.rank
        return round(comm.now()), str(error)

    ends_at, error = simulate(program, 2, timeout=4)[0]
    assert ends_at == 34
    assert "collective 2, alltoall(float64), timed out: rank 1 had not made the call" in error


def test_the_timeout_of_a_communicator_can_be_changed(fabric):
    with Ranks(fabric, 2, timeout=3600) as ranks:
        comm = ranks.comms[0]
        listener = comm.irecv(np.zeros(1), 1)
        comm._set_timeout(0.2)
        assert not listener._settle(0.5, awaited=False)
        with pytest.raises(wiresum.DeadlineError, match="timed out: rank 1"):
            listener.wait()


def test_a_receive_whose_sender_has_closed_fails_alone(fabric):
    with Ranks(fabric, 3, timeout=3600) as ranks:
        leaver, listening, other = ranks.comms
        listener = listening.irecv(np.zeros(1), 0)
        leaver.close()
        assert eventually(listener.done)
        with pytest.raises(wiresum.PeerError, match="rank 0 closed its communicator first"):
            listener.wait()
        other.send(np.ones(1), 1)
        assert listening.recv(np.zeros(1), 2) == 1


@pytest.mark.parametrize("source", [0, None])
def test_ranks_that_listen_to_each_other_in_vain_still_close(fabric, source):
    with Ranks(fabric, 2, timeout=3600) as ranks:
        listeners = [
            ranks.comms[0].irecv(np.zeros(1), 1),
            ranks.comms[1].irecv(np.zeros(1), source),
        ]
    for listener in listeners:
        with pytest.raises(wiresum.PeerError, match="closed its communicator first"):
            listener.wait()


@pytest.mark.parametrize("length", [2, LONG])
def test_closing_still_takes_a_message_that_comes(fabric, length):
    room = np.zeros(2 * length, np.uint8)

    def program(comm):
        if comm.rank:
            comm.irecv(room[::2], 0)
            comm.close()
        else:
            with pytest.raises(wiresum.PeerError, match="closed"):
                comm.recv(np.zeros(1), 1)
            comm.send(np.ones(length, np.uint8), 1)

    with Ranks(fabric, 2, timeout=3600) as ranks:
        ranks.each(program)
    assert room.tolist() == [1, 0] * length


def test_receives_can_be_given_up_without_failing_the_peers(fabric):
    with Ranks(fabric, 3, timeout=3600) as ranks:
        leaver, first, second = ranks.comms
        listeners = [leaver.irecv(np.zeros(1), source) for source in (1, None, 2)]
        waiting = second.irecv(np.zeros(1))
        leaver._close(await_receives=False)
        for listener in listeners:
            with pytest.raises(wiresum.ClosedError, match="closed first"):
                listener.wait()
        first.send(np.ones(1), 2)
        assert waiting.source == 1
