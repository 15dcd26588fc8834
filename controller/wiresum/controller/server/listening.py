"""Puts a runtime behind gRPC and Prometheus."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from wiresum.common.open_files import allow_open_files
from wiresum.controller.core.jobs import LONGEST_SILENCE_SECONDS
from wiresum.controller.server.queries import Queries
from wiresum.controller.server.runtime import Runtime
from wiresum.controller.server.service import WORKER_METHODS, Service
from wiresum.rpc import serving
from wiresum.rpc.controller_pb2_grpc import add_ControllerServicer_to_server
from wiresum.rpc.limits import MAX_RANKS, MAX_REQUEST_BYTES

# Keepalives end the connections of machines that have lost power. They must time out later than
# LONGEST_SILENCE_SECONDS, or the plane would take a rank that is only stopped for dead.
_SILENT_PEER_MS = int(LONGEST_SILENCE_SECONDS + 60) * 1000
_STOP_SECONDS = 1.0
# Each rank has a connection, and all of a job's ranks call at once. By default gRPC cancels calls
# once 1,000 are waiting, or one has waited for 30 s.
_MOST_CLIENTS = 32 * MAX_RANKS
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.server.max_pending_requests", _MOST_CLIENTS),
    ("grpc.server.max_pending_requests_hard_limit", _MOST_CLIENTS),
    ("grpc.server_max_unrequested_time_in_server", int(LONGEST_SILENCE_SECONDS)),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", _SILENT_PEER_MS),
    ("grpc.http2.ping_timeout_ms", _SILENT_PEER_MS),
)


@contextlib.asynccontextmanager
async def listening(
    runtime: Runtime,
    queries: Queries,
    listen: str,
    security: serving.Security,
    metrics: str | None = None,
) -> AsyncIterator[str]:
    """Runs the controller during the block, and gives its address.

    If the runtime fails, the block is cancelled and the failure is raised.
    """
    # finsy has no option for this, and gRPC would send even loopback calls to an HTTP proxy.
    os.environ.setdefault("grpc_proxy", "")
    allow_open_files(_MOST_CLIENTS)
    server, address = serving.listen(listen, security, _SERVER_OPTIONS, WORKER_METHODS)
    add_ControllerServicer_to_server(Service(runtime, queries), server)
    block = asyncio.current_task()
    assert block is not None

    def interrupt(_: object) -> None:
        block.cancel()

    async def stop() -> None:
        await server.stop(_STOP_SECONDS)
        running.cancel()
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()

    running = asyncio.create_task(runtime.run())
    running.add_done_callback(interrupt)
    try:
        await serving.uninterrupted(server.start())
        with contextlib.ExitStack() as stack:
            if metrics is not None:
                # Prometheus's client is slow to load, and most controllers never use it.
                from wiresum.controller.server.metrics import serving_metrics

                sources = queries, runtime.watcher
                stack.enter_context(serving_metrics(metrics, sources, insecure=security.insecure))
            yield address
    finally:
        running.remove_done_callback(interrupt)
        runtime.prepare_to_stop()
        await serving.uninterrupted(stop())
