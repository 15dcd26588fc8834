"""How ranks with no controller meet. A thread stands for each rank."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support.polling import eventually
from support.served import free_port
from wiresum import ControllerError, DeadlineError, InputError
from wiresum._job.meeting import choice
from wiresum._job.meeting.board import meet_on_board
from wiresum._job.meeting.party import Party, meet
from wiresum._job.meeting.tcp import at_port


def on_a_board():
    board = {}
    return partial(meet_on_board, board.__setitem__, board.get)


@pytest.fixture(params=["board", "tcp"])
def meeting(request):
    return (
        on_a_board() if request.param == "board" else partial(at_port, "127.0.0.1", [free_port()])
    )


def together(function, ranks):
    with ThreadPoolExecutor(len(ranks)) as pool:
        futures = [pool.submit(function, rank) for rank in ranks]
    return [future.exception() or future.result() for future in futures]


def test_meetings_that_follow_each_other_do_not_mix(meeting):
    def rank(number):
        return [meet(meeting, Party("job", number, 4, 30), [n, number], list) for n in range(10)]

    expected = [[[n, number] for number in range(4)] for n in range(10)]
    assert together(rank, [3, 2, 1, 0]) == [expected] * 4


def test_a_missing_rank_is_named_and_a_later_meeting_is_unharmed(meeting):
    def rank(number, timeout, words):
        return meet(meeting, Party("job", number, 3, timeout), words, set_of)

    def set_of(heard):
        return sorted(set(heard))

    for error in together(partial(rank, timeout=0.4, words="old"), [0, 1]):
        assert isinstance(error, DeadlineError)
        assert "did not meet within 0.4 s: rank 2 did not come" in str(error)
    assert together(partial(rank, timeout=30, words="new"), [2, 1, 0]) == [["new"]] * 3


def test_an_error_of_rank_0_is_raised_on_every_rank(meeting):
    def fail(_):
        raise ControllerError("no room")

    errors = together(lambda rank: meet(meeting, Party("job", rank, 2, 30), 0, fail), [0, 1])
    assert [(type(error), str(error)) for error in errors] == [(ControllerError, "no room")] * 2


def test_a_port_that_is_taken_is_passed_over_and_stray_callers_are_ignored():
    def call(words):
        caller = socket.socket()
        if caller.connect_ex(("127.0.0.1", ports[1])):
            return caller.close()
        caller.sendall(words)
        return caller

    with ThreadPoolExecutor(2) as pool:
        ports = [free_port(), free_port()]
        other = pool.submit(
            meet, partial(at_port, "127.0.0.1", ports[:1]), Party("other", 0, 2, 30), 5, sum
        )
        eventually(lambda: is_listening(ports[0]))
        meeting = partial(at_port, "127.0.0.1", ports)
        first = pool.submit(meet, meeting, Party("job", 0, 2, 30), 1, sum)
        strays = [b"GET / HTTP/1.0\n", b"[1,", b'[7, "0"]\n', b'[1, "{"]\n', b"[" * 5000 + b"\n"]
        callers = [eventually(partial(call, words)) for words in strays]
        assert (meet(meeting, Party("job", 1, 2, 30), 2, sum), first.result()) == (3, 3)
        assert (meet(meeting, Party("other", 1, 2, 30), 6, sum), other.result()) == (11, 11)
    for caller in callers:
        caller.close()


def test_ranks_that_disagree_on_their_job_are_told_how(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    meeting, names = partial(at_port, "127.0.0.1", [free_port()]), ["job-localhost", "job-node1"]
    errors = together(lambda rank: meet(meeting, Party(names[rank], rank, 2, 1), 0, sum), [0, 1])
    assert all("with the same MASTER_ADDR" in str(error) for error in errors)
    assert "'job-localhost' of 2 ranks, and this is 'job-node1' of 2" in str(errors[1])


def is_listening(port):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a,b", "a"), ("gpu[07-09,12],x", "gpu07"), ("r[1,3]n[05-8]-ib", "r1n05-ib"), ("a,b[1]", "a")],
)
def test_slurms_first_node(nodes, first):
    assert choice.first_node(nodes) == first


def test_slurms_ranks_meet_within_the_allowed_ports(monkeypatch):
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NODELIST": "127.0.0.[1-2]", "SLURM_JOB_ID": "8"}
    monkeypatch.setattr(os, "environ", step | {"WIRESUM_PORTS": str(port := free_port())})
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(meet, choice.through_launcher, Party("job", 0, 2, 30), 1, sum)
        eventually(lambda: is_listening(port))
        assert meet(choice.through_launcher, Party("job", 1, 2, 30), 2, sum) == first.result() == 3


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "no launcher through which the ranks can meet"),
        ({"MASTER_ADDR": "localhost", "MASTER_PORT": "http"}, "MASTER_PORT must be a port"),
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "999"}, "no launcher through which"),
    ],
)
def test_a_launcher_that_offers_no_meeting_is_named(monkeypatch, variables, cause):
    monkeypatch.setattr(os, "environ", variables)
    with pytest.raises(InputError, match=cause):
        meet(choice.through_launcher, Party("job", 1, 2, 30), 0, sum)
