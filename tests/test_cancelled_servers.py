"""A signal may cancel a controller or a switch at any turn of its event loop."""

import asyncio
import socket

import pytest

from support.served import free_port
from wiresum.controller.server.routed import routed_controller
from wiresum.rpc.serving import Security, uninterrupted
from wiresum.softswitch import daemon
from wiresum.softswitch.config import SwitchConfig

SERVERS = {
    "controller": lambda address: routed_controller(address, Security()),
    "switch": lambda address: daemon.running([SwitchConfig(name="s", ports=(), address=address)]),
}
TURNS = 12  # A start takes about six, and the stop begins at once.


async def cancel_after(turns, server):
    """Returns whether it had started, and the tasks that outlived it."""
    started = asyncio.Event()

    async def serve():
        async with server:
            started.set()

    task = asyncio.create_task(serve())
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=30)
    assert task.cancelled() or task.result() is None
    return started.is_set(), asyncio.all_tasks() - {asyncio.current_task()}


@pytest.mark.parametrize("kind", SERVERS)
def test_a_server_that_is_cancelled_while_it_starts_or_stops_leaves_nothing_running(kind):
    for turns in range(1, TURNS + 1):
        port = free_port()
        had_started, tasks = asyncio.run(cancel_after(turns, SERVERS[kind](f"127.0.0.1:{port}")))
        assert not tasks
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port), timeout=5)
    assert had_started


def test_a_cancellation_does_not_hide_a_step_that_fails():
    async def serve():
        caller = asyncio.current_task()

        async def stop():
            caller.cancel()
            await asyncio.sleep(0.01)
            raise OSError("the disk is full")

        await uninterrupted(stop())

    with pytest.raises(OSError, match="the disk is full"):
        asyncio.run(serve())
