"""The controller as a process."""

import asyncio
import os
import signal
import time
from collections.abc import Callable

import grpc

from wiresum import InputError
from wiresum._rpc.channel import socket_path
from wiresum._rpc.controller_pb2_grpc import add_ControllerServicer_to_server
from wiresum.controller.listening import check_listen_address
from wiresum.controller.plane import ControlPlane
from wiresum.controller.reporting import Reporter
from wiresum.controller.runtime import Runtime
from wiresum.controller.service import Service
from wiresum.controller.topology import Topology

# A machine that loses power closes no stream. Ten minutes is long enough to spare a worker that
# is only stopped, and its peers hear of it much sooner, when its lease expires.
_SILENT_PEER_MS = 600_000
_STOP_SECONDS = 1.0
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", _SILENT_PEER_MS),
    ("grpc.http2.ping_timeout_ms", _SILENT_PEER_MS),
)


def serve(
    topology: Topology,
    *,
    listen: str,
    memory: int | None = None,
    slots: int | None = None,
    on_listening: Callable[[str], None],
) -> None:
    """Controls `topology` until SIGTERM or SIGINT, and leaves the switches as they are.

    `listen` is `unix:PATH` or a loopback `HOST:PORT`, where port 0 takes any free one.
    `on_listening` gets the address once workers can join; switches may connect later. `memory`,
    in bytes, or `slots` limits each switch that has no limit of its own.
    """
    # finsy has no option for this, and gRPC would send even loopback calls to an HTTP proxy.
    os.environ.setdefault("grpc_proxy", "")
    plane = ControlPlane(topology, wall_clock=time.time(), memory=memory, slots=slots)
    asyncio.run(_serve(plane, listen, on_listening))


async def _serve(plane: ControlPlane, listen: str, on_listening: Callable[[str], None]) -> None:
    runtime = Runtime(plane)
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    add_ControllerServicer_to_server(Service(runtime, Reporter(plane, runtime.drivers)), server)
    address = _bind(server, listen)
    running = asyncio.create_task(runtime.run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    try:
        await server.start()
        on_listening(address)
        await asyncio.wait([running])
    finally:
        runtime.prepare_to_stop()
        await server.stop(_STOP_SECONDS)
    if not running.cancelled():
        running.result()


def _bind(server: grpc.aio.Server, listen: str) -> str:
    check_listen_address(listen)
    try:
        port = server.add_insecure_port(listen)
    except RuntimeError:
        raise InputError(f"cannot listen on {listen}: it is in use") from None
    return listen if socket_path(listen) else f"{listen.rpartition(':')[0]}:{port}"
