"""The controller of a cabled fabric, as a process."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.receipts import Signer
from wiresum.controller.drivers.connection import SwitchAccess
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.server.cabled import CabledRuntime
from wiresum.controller.server.cabled_queries import CabledQueries
from wiresum.controller.server.listening import listening
from wiresum.controller.store.state_file import StateFile
from wiresum.controller.topology import Topology
from wiresum.rpc import serving


def serve(
    topology: Topology,
    *,
    listen: str,
    memory: int | None = None,
    slots: int | None = None,
    policy: str = DEFAULT_POLICY,
    max_priority: int | None = None,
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
    for Prometheus. On SIGHUP it changes to the topology that `reread` returns. A job that asks
    for more than `max_priority` gets that.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wiresum.controller").setLevel(logging.INFO)
    security = security or serving.Security()
    plane = ControlPlane(
        topology,
        wall_clock=time.time(),
        memory=memory,
        slots=slots,
        policy=policy,
        max_priority=max_priority,
    )
    hangup = asyncio.Event()

    async def next_topology() -> Topology:
        await hangup.wait()
        hangup.clear()
        return await asyncio.to_thread(reread) if reread else topology

    with contextlib.closing(StateFile(state)) as file:
        access, signer = switch_access or SwitchAccess(), Signer(security.token)
        runtime = CabledRuntime(plane, file, access, signer, next_topology)
        queries = CabledQueries(plane, runtime.drivers)

        async def run() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            loop.add_signal_handler(signal.SIGHUP, hangup.set)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop.set)
            async with listening(runtime, queries, listen, security, metrics) as address:
                on_listening(address)
                await stop.wait()

        asyncio.run(run())
