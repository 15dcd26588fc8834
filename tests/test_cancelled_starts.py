"""A signal may cancel a controller or a switch at any turn of its event loop."""

import asyncio
import itertools
import socket

import pytest

from support.served import free_port
from wiresum.controller.server.routed import routed_controller
from wiresum.rpc.serving import Security
from wiresum.softswitch import daemon
from wiresum.softswitch.config import SwitchConfig

SERVERS = {
    "controller": lambda address: routed_controller(address, Security()),
    "switch": lambda address: daemon.running([SwitchConfig(name="s", ports=(), address=address)]),
}


async def had_started_when_cancelled(server, turns):
    started = asyncio.Event()

    async def serve():
        async with server:
            started.set()
            await asyncio.Future()

    task = asyncio.create_task(serve())
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=30)
    assert task.cancelled()
    return started.is_set()


@pytest.mark.parametrize("kind", SERVERS)
def test_a_server_that_is_cancelled_while_it_starts_stops_listening(kind):
    for turns in itertools.count(1):
        port = free_port()
        server = SERVERS[kind](f"127.0.0.1:{port}")
        had_started = asyncio.run(had_started_when_cancelled(server, turns))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port), timeout=5)
        if had_started:
            break
