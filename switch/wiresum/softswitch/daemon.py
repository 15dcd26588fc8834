"""Runs embedded switches: each one's ports behind its P4Runtime server."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wiresum import InputError
from wiresum.rpc.serving import Security, listen, uninterrupted
from wiresum.softswitch.config import SwitchConfig
from wiresum.softswitch.p4runtime.service import Service
from wiresum.softswitch.ports import Ports
from wiresum.softswitch.tap import serving_taps

_GRACE_SECONDS = 0.5
_LOCAL_ONLY = Security()
_SERVER_OPTIONS = (
    # A controller whose machine lost power must not stay primary and lock out its successor.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.max_receive_message_length", 256 << 20),
)


@dataclass(frozen=True)
class RunningSwitch:
    address: str
    ports: Ports
    service: Service

    def counts(self) -> dict[str, Any]:
        """Traffic and losses by cause. docs/switch.md explains each count."""
        return {"ports": self.ports.counts(), "stream_losses": dict(self.service.losses)}


def serve(
    configs: Sequence[SwitchConfig],
    on_ready: Callable[[dict[str, str]], None],
    security: Security = _LOCAL_ONLY,
) -> None:
    """Run switches until SIGTERM or SIGINT. `on_ready` gets each one's address by name."""

    async def run() -> None:
        stopping = stop_on_signals()
        async with running(configs, security) as switches:
            on_ready({name: switch.address for name, switch in switches.items()})
            await stopping.wait()

    asyncio.run(run())


def stop_on_signals() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


@contextlib.asynccontextmanager
async def running(
    configs: Sequence[SwitchConfig], security: Security = _LOCAL_ONLY
) -> AsyncIterator[dict[str, RunningSwitch]]:
    """The switches by name, listening and forwarding."""
    if len({config.name for config in configs}) < len(configs):
        raise InputError("two switches in one process have the same name")
    async with contextlib.AsyncExitStack() as stack:
        yield {config.name: await _start(config, security, stack) for config in configs}


async def _start(
    config: SwitchConfig, security: Security, stack: contextlib.AsyncExitStack
) -> RunningSwitch:
    ports = stack.enter_context(contextlib.closing(Ports(config)))
    if config.tap_socket:
        await stack.enter_async_context(serving_taps(ports, config.tap_socket))
    try:
        server, address = listen(config.address, security, _SERVER_OPTIONS)
    except InputError as error:
        raise InputError(f"switch {config.name}: {error}") from None
    stack.push_async_callback(lambda: uninterrupted(server.stop(_GRACE_SECONDS)))
    service = stack.enter_context(contextlib.closing(Service(config.device_id, ports, server)))
    await uninterrupted(server.start())
    return RunningSwitch(address, ports, service)
