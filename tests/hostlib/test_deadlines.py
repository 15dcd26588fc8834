"""Which calls can time out, and when. Most of this runs in virtual time, with a timeout of 4 s."""

import numpy as np
import pytest

import wiresum
from support.polling import eventually
from support.ranks import Ranks
from support.simulated_ranks import finish, lose, simulate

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


@pytest.mark.parametrize(("source", "late"), [(2, "rank 3"), (None, "rank 0, rank 1, rank 3")])
def test_ranks_that_have_closed_are_blamed_only_if_a_receive_could_take_from_them(source, late):
    def program(comm):
        if comm.rank < 2:
            return None
        yield 0 if comm.rank == 2 else 1
        return str((yield from outcome([comm.irecv(np.zeros(1), 3 if comm.rank == 2 else source)])))

    message = f"recv from rank 3 with tag 0 timed out: {late} had not made the call"
    assert simulate(program, 4, timeout=4)[2] == message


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


def stop(ranks, at, seconds):
    def disturb(simulation, workers):
        for rank in ranks:
            simulation.after(at, lambda rank=rank: workers[rank].pause(seconds))

    return disturb


def two_sums(comm):
    first = yield from outcome([comm.iallreduce(np.ones(1))])
    yield 1 + comm.rank
    return [*first, (yield from outcome([comm.iallreduce(np.ones(1))]))]


def test_a_stopped_rank_is_waited_for_until_the_timeout_and_then_called_silent():
    assert simulate(two_sums, 2, timeout=300, disturb=stop([1], 0.5, 290)) == [[2, [2]]] * 2
    (_, error), _ = simulate(two_sums, 2, timeout=300, disturb=stop([1], 0.5, 310))
    assert "timed out: rank 1 did not answer (silent" in str(error)


def test_a_rank_that_is_stopped_during_a_broadcast_is_blamed_alone():
    def program(comm):
        return (yield from outcome([comm.ibroadcast(np.ones(20 * LONG, np.uint8), root=0)]))

    errors = simulate(program, 3, timeout=4, disturb=stop([2], 0.002, 100))[:2]
    assert all("rank 2 did not answer" in str(e) and "rank 0" not in str(e) for e in errors), errors


def test_a_job_that_is_stopped_whole_for_longer_than_its_timeout_goes_on():
    assert simulate(two_sums, 2, timeout=4, disturb=stop([0, 1], 1.5, 100)) == [[2, [2]]] * 2


def test_a_rank_that_missed_the_news_of_a_failure_is_told_when_it_goes_on():
    def program(comm):
        yield 50 * comm.rank
        yield from outcome([comm.ibarrier()])  # Rank 0 had reached this one, so it may end well.
        error = yield from outcome([comm.ibarrier()])
        ended = comm.now()
        yield 100
        return round(ended), str(error)

    def disturb(simulation, workers):
        simulation.after(39, lambda: simulation.restart_switch("s1", 5))

    ended, error = simulate(program, 2, timeout=40, disturb=disturb)[1]
    assert ended == 50
    assert error.endswith("so rank 0 gave up")


@pytest.mark.parametrize("is_withdrawn", [True, False], ids=["by the controller", "by answering"])
def test_suspicion_is_cleared(is_withdrawn):
    def program(comm):
        comm.engine.suspect([1])
        if is_withdrawn:
            comm.engine.suspect([])
        else:
            yield 0.5 * comm.rank
            yield from finish([comm.ibarrier()])
        yield 10 - comm.now()
        return (yield from outcome([comm.iallreduce(np.ones(1))]))

    def disturb(simulation, workers):
        simulation.after(9.9, lambda: simulation.restart_switch("s1", 2))

    assert simulate(program, 2, ticks=False, disturb=disturb) == [[2]] * 2


def test_a_stop_does_not_lengthen_later_retransmission_timeouts():
    def program(comm):
        start = comm.isend if comm.rank else comm.irecv
        yield from finish([start(np.ones(1), 1 - comm.rank)])
        yield 110 - comm.now()
        yield from finish([start(np.ones(1), 1 - comm.rank)])
        return comm.now()

    def disturb(simulation, workers):
        simulation.after(1e-6, lambda: workers[1].pause(100))
        simulation.after(109.9, lambda: simulation.restart_switch("s1", 0.2))

    assert max(simulate(program, 2, timeout=1000, disturb=disturb)) < 115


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


def close_listening(comm, source):
    """As `close` with a receive open. Says when that ended, and how."""
    listener = comm.irecv(np.zeros(1), source)
    comm.engine.close(True)
    while not listener.done():
        yield 0.5
    try:
        return comm.now(), listener.wait().item()
    except wiresum.Error as error:
        return comm.now(), str(error)


@pytest.mark.parametrize("seed", range(8))
def test_a_closing_rank_stays_until_its_sender_has_the_acknowledgement(seed):
    def program(comm):
        if comm.rank == 0:
            return (yield from close_listening(comm, 1))[1]
        yield 10
        sent = yield from outcome([comm.isend(np.ones(1), 0)])
        yield 1
        return sent

    assert simulate(program, 2, seed=seed, disturb=lose(0.2)) == [1, [1]]


def test_a_closing_rank_that_listens_is_not_taken_for_gone_because_it_is_quiet():
    def program(comm):
        if comm.rank == 0:
            return (yield from close_listening(comm, 1))[1]
        if comm.rank == 2:
            yield 20
            return (yield from outcome([comm.isend(np.ones(1), 1)]))
        other = comm.irecv(np.zeros(1), 2)
        other._posting.operations[0].set_awaited(True)  # As another thread's `wait` would.
        yield 10
        return (yield from outcome([comm.isend(np.ones(1), 0), other]))

    assert simulate(program, 3) == [1, [1, 1], [1]]


def test_a_closing_rank_hears_that_its_sender_closes_though_that_one_listens_too():
    def program(comm):
        yield (0, 5, 50)[comm.rank]
        if comm.rank < 2:
            return (yield from close_listening(comm, comm.rank + 1))

    ended, error = simulate(program, 3)[0]
    assert 5 <= ended < 6
    assert "rank 1 closed its communicator first" in error
