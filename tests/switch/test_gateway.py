"""A real summing server, datagram by datagram. The slow runs have its C under sanitizers."""

import contextlib
import os
import random
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest

from support.command import Command
from support.packets import HOST_KIND, completed
from support.polling import eventually
from support.sanitized_switch import build_sanitized_switch
from support.served import Served
from support.stock_buffers import build_stock_buffers
from support.tunnel_ends import DATA, PING, PONG, record_of, tunnel_ends, udp_socket, waiting_at
from wiresum.p4 import BLOCK_BYTES

UDP_SEGMENT = 103


@pytest.fixture(scope="module", params=["plain", pytest.param("sanitized", marks=pytest.mark.slow)])
def server(request, tmp_path_factory):
    """It has a stock kernel's socket buffers."""
    folder = tmp_path_factory.mktemp(request.param)
    stock = build_stock_buffers(folder)
    prefix = (
        build_sanitized_switch(folder) if request.param == "sanitized" else ["env", "LD_PRELOAD="]
    )
    prefix = [f"{word}:{stock}" if word.startswith("LD_PRELOAD") else word for word in prefix]
    with Command() as command:
        served = Served(command, "--listen", "127.0.0.1:0", prefix=prefix)
        maps = Path(f"/proc/{served.process.pid}/maps").read_text()
        assert ("libubsan" in maps) == (request.param == "sanitized")
        yield served
        assert served.stop() == 0, served.log()


@pytest.fixture
def ends(server):
    with tunnel_ends(server.controller, 2) as ends:
        yield ends


@pytest.fixture
def stranger():
    with udp_socket("127.0.0.1") as bound:
        yield bound
        assert waiting_at(bound) == []


def contributions(ends, sequence):
    return [end.contribution(sequence, os.urandom(BLOCK_BYTES)) for end in ends]


def assert_sums(ends, sequence):
    chunks = contributions(ends, sequence)
    for end, chunk in zip(ends, chunks, strict=True):
        end.contribute(chunk)
    for end in ends:
        assert end.receive().but(source=0) == completed(*chunks).but(source=0)


@contextlib.contextmanager
def dropping(server, **expected):
    before = Counter(server.drops())
    yield

    def added():
        return Counter(server.drops()) - before

    eventually(lambda: added() == expected, 10, explain=added)


def test_it_sums_and_gives_each_rank_the_result(server, ends):
    with dropping(server):
        for sequence in range(3):
            assert_sums(ends, sequence)


@pytest.mark.slow
def test_it_sums_over_ipv6():
    try:
        udp_socket("::1").close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with Command() as command:
        served = Served(command, "--listen", "[::1]:0")
        with tunnel_ends(served.controller, 2, "::1") as ends:
            assert_sums(ends, 0)


def test_it_passes_any_other_packet_to_the_rank_that_it_names(ends):
    packet = ends[0].contribution(5, b"word", kind=HOST_KIND, target=1)
    ends[0].contribute(packet)
    assert ends[1].receive() == packet


def test_an_end_that_it_keeps_back_follows_unprompted(ends):
    first, last = contributions(ends, 0)
    ends[0].contribute(first)
    ends[0].settle()
    # The start of a further packet says that more will come, but none does.
    ends[1].send(ends[1].datagram(DATA, record_of(last) + record_of(last)[:20]))
    assert [end.receive() for end in ends] == [completed(first, last)] * 2


def test_datagrams_that_the_kernel_has_joined_are_taken_one_by_one(server, ends):
    end, marks = ends[0], [b"1st ping", b"2nd ping", b"3rd ping"]
    with dropping(server):
        # So many senders reach each of the server's sockets.
        for _ in range(200):
            burst = [end.datagram(PING, mark) for mark in marks]
            with udp_socket("127.0.0.1") as sender:
                sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, len(burst[0]))
                end.send(b"".join(burst), by=sender)
            assert [end.socket.recv(100)[24:] for _ in marks] == marks


def test_stray_datagrams_are_counted_and_not_answered(server, ends, stranger):
    end = ends[0]
    strays = [b"", b"x", bytes(7), bytes(24), b"\xff" * 9000]
    strays += [bytes(contributions(ends, 0)[0].layer())[:2] + b"\x03\xff" + bytes(1468)]
    strays += [end.datagram(PING, bytes(8), job=job) for job in (end.job + 1, end.job + 1024)]
    strays += [end.datagram(PING, bytes(8), epoch=end.epoch + 1)]
    with dropping(server, stray=2 * len(strays)):
        for datagram in strays:
            end.send(datagram)
            end.send(datagram, by=stranger)
    assert end.settle() == []
    assert_sums(ends, 0)


def test_forged_datagrams_change_nothing_and_are_not_answered(server, ends, stranger):
    end, record = ends[0], record_of(contributions(ends, 0)[0])
    forged = [bytes(contributions(ends, 0)[0].layer())]  # As on a cabled fabric.
    for kind, body in ((PING, bytes(8)), (DATA, record)):
        good = end.datagram(kind, body)
        forged += [
            good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (0, 1, *range(8, 24))
        ]
        forged += [good[:8], good[:23], good[:-1], good + b"\0"]
        forged += [end.datagram(kind, body, key=os.urandom(16), counter=2**47)]
        forged += [end.datagram(kind, body, receiver=1)]
        forged += [end.datagram(kind, body, sender=sender) for sender in (2, 4097, 65535)]
    with dropping(server, unverified=len(forged)):
        for datagram in forged:
            end.send(datagram, by=stranger)
    assert [each.settle() for each in ends] == [[], []]
    assert_sums(ends, 0)


def test_replayed_datagrams_change_nothing_and_are_not_answered(server, ends, stranger):
    packet = ends[0].contribution(0, b"once", kind=HOST_KIND, target=1)
    seen = [ends[0].datagram(PING, bytes(8)), ends[0].datagram(DATA, record_of(packet))]
    for datagram in seen:
        ends[0].send(datagram)
    assert [each[0] >> 6 for each in ends[0].settle()] == [PONG]
    assert ends[1].receive() == packet
    ends[1].settle()
    with dropping(server, unverified=6):
        for datagram in seen:
            ends[0].send(datagram)
            ends[0].send(datagram, by=stranger)
        for _ in range(100):
            ends[0].settle()
        for datagram in seen:
            ends[0].send(datagram)
    assert [each.settle() for each in ends] == [[], []]


def test_an_answer_goes_only_to_the_address_that_joined(ends, stranger):
    ends[0].send(ends[0].datagram(PING, b"borrowed"), by=stranger)
    assert ends[0].socket.recv(100)[24:] == b"borrowed"


def test_a_member_speaks_only_in_its_own_job(server, ends):
    with tunnel_ends(server.controller, 2) as others:
        intruder, victim = others[0], ends[0]
        record = record_of(contributions(ends, 0)[0])
        with dropping(server, unverified=1):
            intruder.send(intruder.datagram(DATA, record, job=victim.job, epoch=victim.epoch))
            intruder.send(intruder.datagram(DATA, record))
            assert intruder.settle() == []
        assert_sums(ends, 0)
        assert_sums(others, 0)


@pytest.mark.slow
def test_an_evicted_sum_goes_to_its_own_job():
    with Command() as command:
        served = Served(command, "--listen", "127.0.0.1:0", "--slots", 1)
        with (
            tunnel_ends(served.controller, 2) as low,
            tunnel_ends(served.controller, 2, priority=5) as high,
        ):
            waiting = contributions(low, 0)[0]
            low[0].contribute(waiting)
            assert low[0].settle() == []
            assert_sums(high, 0)
            assert low[0].receive() == waiting


def test_a_job_that_has_left_is_a_stranger(server, ends):
    before = server.drops()["stray"]
    for end in ends:
        end.leave()
    eventually(lambda: not ends[0].is_answered() and server.drops()["stray"] > before)
    waiting_at(ends[0].socket)
    with dropping(server, stray=1):
        ends[0].send(ends[0].datagram(PING, bytes(8)))
    assert waiting_at(ends[0].socket) == []


def test_a_members_malformed_records_harm_no_other_job(server, ends):
    draw = random.Random(0)
    with tunnel_ends(server.controller, 2) as others:
        end = others[0]
        record = record_of(contributions(others, 0)[0])
        for _ in range(30):
            for _ in range(20):
                body = bytearray((record * 7)[draw.choice([0, 0, 700]) :][: draw.randrange(9000)])
                for _ in range(draw.randrange(3) if body else 0):
                    body[draw.randrange(min(len(body), 30))] = draw.randrange(256)
                end.send(end.datagram(DATA, bytes(body), draw.choice([0, 0, 737, 16383])))
            end.settle()
    assert [each.settle() for each in ends] == [[], []]
    assert_sums(ends, 0)


def test_senders_do_not_share_one_stock_buffer(server, ends):
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(60)]
        # Together they send what three buffers hold.
        with dropping(server, stray=600):
            server.process.send_signal(signal.SIGSTOP)
            try:
                os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
                for sender in senders * 10:
                    ends[0].send(bytes(1400), by=sender)
            finally:
                server.process.send_signal(signal.SIGCONT)
