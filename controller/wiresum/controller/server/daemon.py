"""The controller as a process."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from wiresum.common.open_files import allow_open_files
from wiresum.controller.core.jobs import LONGEST_SILENCE_SECONDS
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Signer
from wiresum.controller.drivers.connection import SwitchAccess
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.server.metrics import serving_metrics
from wiresum.controller.server.queries import Queries
from wiresum.controller.server.runtime import Runtime
from wiresum.controller.server.service import WORKER_METHODS, Service
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Topology
from wiresum.rpc import serving
from wiresum.rpc.controller_pb2_grpc import add_ControllerServicer_to_server
from wiresum.rpc.limits import MAX_RANKS, MAX_REQUEST_BYTES

# Keepalives end the connections of machines that have lost power. They must time out later than
# LONGEST_SILENCE_SECONDS, or the plane would take a rank that is only stopped for dead.
_SILENT_PEER_MS = int(LONGEST_SILENCE_SECONDS + 60) * 1000
_STOP_SECONDS = 1.0
# Each rank has a connection, and all of a job's ranks call at once. By default gRPC cancels calls
# once 1,000 are waiting.
_MOST_CLIENTS = 32 * MAX_RANKS
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.server.max_pending_requests", _MOST_CLIENTS),
    ("grpc.server.max_pending_requests_hard_limit", _MOST_CLIENTS),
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
    policy: str = DEFAULT_POLICY,
    state: Path | None = None,
    security: serving.Security | None = None,
    switch_access: SwitchAccess | None = None,
    metrics: str | None = None,
    reread: Callable[[], Topology] | None = None,
    on_listening: Callable[[str], None],
) -> None:
    """Controls `topology` until SIGTERM or SIGINT, and leaves the switches as they are.

    `listen` is `unix:PATH` or `HOST:PORT`, where port 0 takes any free one.
    `on_listening` gets the address once workers can join; switches may connect later. `memory`,
    in bytes, or `slots` limits each switch that has no limit of its own. A controller that is
    given its predecessor's `state` file carries on the running jobs. `metrics` is a `HOST:PORT`
    for Prometheus. On SIGHUP it changes to the topology that `reread` returns.
    """
    # finsy has no option for this, and gRPC would send even loopback calls to an HTTP proxy.
    os.environ.setdefault("grpc_proxy", "")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wiresum.controller").setLevel(logging.INFO)
    allow_open_files(_MOST_CLIENTS)
    security = security or serving.Security()
    plane = ControlPlane(
        topology, wall_clock=time.time(), memory=memory, slots=slots, policy=policy
    )
    with contextlib.closing(StateFile(state)) as file:
        runtime = Runtime(plane, file, switch_access or SwitchAccess(), Signer(security.token))
        queries = Queries(plane, runtime.drivers)

        async def run() -> None:
            server, address = serving.listen(listen, security, _SERVER_OPTIONS, WORKER_METHODS)
            add_ControllerServicer_to_server(Service(runtime, queries), server)
            running = _run_under_signals(runtime, reread or (lambda: topology))
            try:
                await server.start()
                with serving_metrics(metrics, queries, insecure=security.insecure):
                    on_listening(address)
                    await asyncio.wait([running])
            finally:
                runtime.prepare_to_stop()
                await server.stop(_STOP_SECONDS)
            if not running.cancelled():
                running.result()

        asyncio.run(run())


def _run_under_signals(runtime: Runtime, reread: Callable[[], Topology]) -> asyncio.Task[None]:
    """SIGHUP reloads the topology, and SIGTERM or SIGINT cancels the task."""
    hangup = asyncio.Event()

    async def next_topology() -> Topology:
        await hangup.wait()
        hangup.clear()
        return await asyncio.to_thread(reread)

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    running = asyncio.create_task(runtime.run(next_topology))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    return running
