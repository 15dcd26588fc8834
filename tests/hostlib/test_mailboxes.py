"""A domain's descriptors go only to its own ranks, and the engine checks those that it gets."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import pytest

import wiresum
from support.namespaces import in_new_network, needs_root
from wiresum._engine import Engine
from wiresum._job.shared_memory import Mailbox
from wiresum.common import memory_files
from wiresum.rpc import controller_pb2 as pb

LOOPBACK = "127.0.0.1"
NOBODY = 65534
# Takes a rank's address as another user, and prints how many descriptors its visitor brings.
OTHER_USERS_MAILBOX = f"""
import array, os, socket, sys
os.setuid({NOBODY})
with socket.socket(socket.AF_UNIX) as own:
    own.bind("\\0" + sys.argv[1])
    own.listen()
    print("listening", flush=True)
    print(len(socket.recv_fds(own.accept()[0], 100, 100)[1]))
"""
OTHER_USERS_LETTER = f"""
import array, os, socket, sys
os.setuid({NOBODY})
with socket.socket(socket.AF_UNIX) as own:
    own.connect("\\0" + sys.argv[1])
    socket.send_fds(own, [(7).to_bytes(4, "big")], [os.eventfd(0) for _ in range(3)])
"""


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def sockets(resources):
    pair = [resources.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(2)]
    for each in pair:
        each.bind((LOOPBACK, 0))
    return pair


@pytest.fixture
def admission(sockets):
    ports = [each.getsockname()[1] for each in sockets]
    return pb.Admission(epoch=7, blocks=1, domains=bytes(2), local_ports=ports)


@pytest.fixture
def mailbox(resources, admission):
    return lambda rank: resources.enter_context(
        closing(Mailbox(LOOPBACK, admission.local_ports[rank]))
    )


@pytest.fixture
def share(resources, admission):
    return lambda box, rank: resources.enter_context(closing(box.share(admission, rank, 60)))


def inode(shared):
    return os.fstat(shared.descriptors[0]).st_ino


def test_the_first_rank_waits_for_nobody_and_may_be_gone_when_the_next_collects(mailbox, share):
    first, second = mailbox(0), mailbox(1)
    assert first.machine == second.machine != b""
    made = share(first, 0)
    first.close()
    collected = share(second, 1)
    assert (inode(made), made.machine) == (inode(collected), collected.machine)
    assert not any(map(os.get_inheritable, made.descriptors + collected.descriptors))
    with pytest.raises(PermissionError):
        os.ftruncate(collected.descriptors[0], 0)


def test_a_silent_first_rank_is_named_at_the_deadline(mailbox, admission):
    mailbox(0)
    with pytest.raises(wiresum.DeadlineError, match="rank 0 did not share its memory within"):
        mailbox(1).share(admission, 1, 0.05)


def test_a_first_rank_that_goes_without_sharing_is_named_at_once(mailbox, share):
    first, second = mailbox(0), mailbox(1)
    threading.Timer(0.02, first.close).start()
    with pytest.raises(wiresum.PeerError, match="rank 0 died or left"):
        share(second, 1)


def test_a_rank_whose_address_is_taken_shares_with_nobody(mailbox):
    assert mailbox(0).machine
    assert not mailbox(0).machine


@needs_root
def test_another_network_namespace_is_another_machine(mailbox):
    assert in_new_network(lambda: mailbox(1).machine) not in (b"", mailbox(0).machine)


@needs_root
def test_another_user_gets_no_descriptors(mailbox, share, admission):
    address = f"wiresum-{LOOPBACK}-{admission.local_ports[1]}"
    command = [sys.executable, "-c", OTHER_USERS_MAILBOX, address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other:
        assert other.stdout.readline() == "listening\n"
        share(mailbox(0), 0)
        assert other.stdout.readline() == "0\n"


@needs_root
def test_another_users_descriptors_are_ignored(mailbox, share, admission):
    first, second = mailbox(0), mailbox(1)
    address = f"wiresum-{LOOPBACK}-{admission.local_ports[1]}"
    subprocess.run([sys.executable, "-c", OTHER_USERS_LETTER, address], check=True)
    assert inode(share(first, 0)) == inode(share(second, 1))


@pytest.mark.parametrize(
    ("length", "is_sealed", "own_seat", "seats"),
    [
        (1 << 20, False, 0, [0, 1]),
        (4096, True, 0, [0, 1]),
        (1 << 20, True, 2, [0, 1]),
        (1 << 20, True, 0, [0, 2]),
        (1 << 20, True, 0, [0]),
    ],
    ids=["unsealed", "too small", "no such own seat", "no such seat", "a rank has no seat"],
)
def test_the_engine_refuses_memory_that_will_not_do(
    resources, sockets, length, is_sealed, own_seat, seats
):
    memory, *doorbells = memory_files.create(""), os.eventfd(0), os.eventfd(0)
    for descriptor in (memory, *doorbells):
        resources.callback(os.close, descriptor)
    (memory_files.fix_size if is_sealed else os.ftruncate)(memory, length)
    sharing = bytes(2), (memory, tuple(doorbells), own_seat), bytes(seats)
    with pytest.raises(OSError, match="Invalid argument"):
        Engine(sockets[0].fileno(), 0, 2, 1, 1, 16, 1, 60, (0, 0, 0), *sharing)
