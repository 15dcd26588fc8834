"""A job on one machine has no tunnels, though its sockets are open to the routed network."""

import socket

import numpy as np
import pytest

from support.command import Command
from support.packets import Chunk
from support.polling import eventually
from support.ranks import Ranks
from support.served import Served
from wiresum.common.failures import warn_once_of_no_switch

PROBE = 7


@pytest.fixture
def command():
    with Command() as command:
        yield command


def test_it_takes_no_unsigned_packet(command):
    served = Served(command, "--listen", "127.0.0.1:0", "--cores", "0")
    with Ranks(served, 2) as ranks, socket.socket(type=socket.SOCK_DGRAM) as stranger:
        comm = ranks.comms[0]
        member = comm._membership
        assert not any(member.domains)
        name = {"job": member.job_id, "epoch": member.epoch}
        probe = Chunk(kind=PROBE, **name, sequence=0, source=0, source_local=1, target=0)
        stranger.sendto(bytes(probe.layer()), ("127.0.0.1", member.socket.getsockname()[1]))
        eventually(lambda: comm.stats().packets_foreign + comm.stats().packets_received)
        assert (comm.stats().packets_foreign, comm.stats().packets_received) == (1, 0)
        assert (ranks.allreduce([np.ones(9000, np.float32)] * 2) == 2).all()


def test_it_is_not_told_to_start_the_server_that_it_has(command, caplog):
    warn_once_of_no_switch.cache_clear()
    with Ranks(Served(command, "--listen", "127.0.0.1:0", "--cores", "0"), 2):
        (notice,) = (each for each in caplog.messages if "no switch is summing" in each)
    assert notice.endswith("they share memory, and need none")
