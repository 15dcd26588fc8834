"""Runs embedded switches: each one's ports behind its P4Runtime server."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import signal
import socket
import stat
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from wiresum import InputError
from wiresum.softswitch.config import SwitchConfig
from wiresum.softswitch.p4runtime.service import Service
from wiresum.softswitch.ports import Ports

_GRACE_SECONDS = 0.5
_SERVER_OPTIONS = (
    # By default gRPC would share a port with another server and take half of its calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", 256 << 20),
)


@dataclass(frozen=True)
class Switch:
    address: str
    ports: Ports
    service: Service

    def counts(self) -> dict[str, Any]:
        """Traffic and losses by cause. docs/switch.md explains each count."""
        return {"ports": self.ports.counts(), "stream_losses": dict(self.service.losses)}


def serve(configs: Sequence[SwitchConfig], on_ready: Callable[[dict[str, str]], None]) -> None:
    """Run switches until SIGTERM or SIGINT. `on_ready` gets each one's address by name."""

    async def run() -> None:
        stopping = stop_on_signals()
        async with running(configs) as switches:
            on_ready({name: switch.address for name, switch in switches.items()})
            await stopping.wait()

    asyncio.run(run())


def stop_on_signals() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


@contextlib.asynccontextmanager
async def running(configs: Sequence[SwitchConfig]) -> AsyncIterator[dict[str, Switch]]:
    """The switches by name, listening and forwarding."""
    async with contextlib.AsyncExitStack() as stack:
        yield {config.name: await _start(config, stack) for config in configs}


async def _start(config: SwitchConfig, stack: contextlib.AsyncExitStack) -> Switch:
    ports = stack.enter_context(contextlib.closing(Ports(config)))
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    try:
        address = _listen(server, config.address)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"switch {config.name} cannot listen on {config.address}: {cause}"
        raise InputError(message) from error
    stack.push_async_callback(server.stop, _GRACE_SECONDS)
    service = stack.enter_context(contextlib.closing(Service(config.device_id, ports)))
    service.add_to(server)
    await server.start()
    return Switch(address, ports, service)


def _listen(server: grpc.aio.Server, address: str) -> str:
    """gRPC does not say why it cannot bind, so try the address first."""
    if address.startswith("unix:"):
        _check_path(Path(address.removeprefix("unix:").removeprefix("//")))
        server.add_insecure_port(address)
        return address
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= 65535):
        raise ValueError("an address is HOST:PORT or unix:PATH")
    host = "127.0.0.1" if host == "localhost" else host
    ip = ipaddress.ip_address(host.strip("[]"))
    if not ip.is_loopback:
        raise ValueError("P4Runtime has no authentication here, so use loopback or a Unix socket")
    with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind((str(ip), int(port)))
    return f"{host}:{server.add_insecure_port(f'{host}:{port}')}"


def _check_path(path: Path) -> None:
    """A socket that a killed switch left is replaced. A live one, or any other file, is not."""
    with socket.socket(socket.AF_UNIX) as trial:
        trial.setblocking(False)
        if path.exists() and stat.S_ISSOCK(path.stat().st_mode):
            if trial.connect_ex(str(path)) != errno.ECONNREFUSED:
                raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        else:
            trial.bind(str(path))
    path.unlink()
