"""How the controller and the switch listen for gRPC, and authenticate its calls."""

import asyncio
import errno
import hmac
import os
import socket
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from wiresum._errors import InputError
from wiresum.rpc.access import join_address
from wiresum.rpc.channel import host_and_port, is_local, socket_path
from wiresum.rpc.credentials import token_metadata
from wiresum.rpc.interfaces import (
    is_loopback,
    limit_segments,
    no_free_port,
    ports_to_try,
    reachable_at,
    wildcard,
)

_FIRST_ORDINARY_PORT = 1024


@dataclass(frozen=True, kw_only=True)
class Security:
    """A server's TLS key and certificate, and its tokens. With none, it listens only locally."""

    identity: tuple[bytes, bytes] | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)  # opens every method
    worker_token: str | None = field(default=None, repr=False)  # opens the workers' methods
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.worker_token is not None and self.worker_token == self.token:
            raise InputError("the workers' token and the operator's must differ")


def listen(
    address: str,
    security: Security,
    options: Sequence[tuple[str, int]],
    worker_methods: Collection[str] = (),
) -> tuple[grpc.aio.Server, str]:
    """A server that is bound but not started, and its address. Port 0 takes an allowed one."""
    check_listen_address(address, security)
    server = grpc.aio.server(
        interceptors=[_TokenCheck(security, worker_methods)] if security.token else [],
        # By default gRPC would share a port with another server and take half of its calls.
        options=[("grpc.so_reuseport", 0), *options],
    )
    host = address.rpartition(":")[0]
    takes_any_port = not socket_path(address) and host_and_port(address)[1] == 0
    bound = address if socket_path(address) else _to_bind(*host_and_port(address))
    for place in _free_addresses(bound.rpartition(":")[0]) if takes_any_port else [bound]:
        with suppress(RuntimeError):
            if security.identity is None:
                port = server.add_insecure_port(place)
            else:
                credentials = grpc.ssl_server_credentials([security.identity])
                port = server.add_secure_port(place, credentials)
            if not is_local(address):
                _limit_segments_at(port)
            return server, address if socket_path(address) else f"{host}:{port}"
    if takes_any_port:
        raise no_free_port("TCP")
    raise InputError(f"cannot listen on {address}: it is in use")


async def uninterrupted(step: Awaitable[None]) -> None:
    """Lets a server's start or stop finish before a cancellation takes effect.

    gRPC crashes the process if it is told to stop a half-started server.
    """
    task = asyncio.ensure_future(step)
    try:
        await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
        task.result()  # A failure says more than the cancellation.


def _limit_segments_at(port: int) -> None:
    """gRPC has no option for it, and does not give out its sockets."""
    for file in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            if not str(file.readlink()).startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(file.name))) as found:
                is_listening = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if is_listening and found.getsockname()[1:2] == (port,):
                    limit_segments(found)


def _free_addresses(host: str) -> Iterator[str]:
    for port in ports_to_try():
        with suppress(OSError):
            _check_port(host.strip("[]"), port)
            yield f"{host}:{port}"


def check_listen_address(address: str, security: Security) -> None:
    """gRPC gives no reason for a failed bind, and would replace a live Unix socket."""
    if not socket_path(address):
        host_and_port(address)  # Refuses a controller's value before any message quotes it.
    if problem := _security_problem(address, security):
        raise InputError(f"cannot listen on {address}: {problem}")
    try:
        if (path := socket_path(address)) is not None:
            _check_path(Path(path))
        else:
            _check_port(*host_and_port(address))
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {_bind_problem(address, error)}") from None


def _bind_problem(address: str, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return "it is in use"
    reason = error.strerror or str(error)
    if socket_path(address):
        return reason
    port = host_and_port(address)[1]
    if error.errno == errno.EACCES and port < _FIRST_ORDINARY_PORT:
        return f"a port below {_FIRST_ORDINARY_PORT} needs root, so choose a higher one"
    if isinstance(error, socket.gaierror):
        reason = f"the name cannot be looked up ({reason})"
    elif error.errno == errno.EADDRNOTAVAIL:  # Such as a cloud machine's public address.
        reason = "no interface of this machine has that address"
    else:
        return reason
    return f"{reason}; use {', '.join(reachable_at('::'))}, or 0.0.0.0:{port} for all"


def _security_problem(address: str, security: Security) -> str:
    if socket_path(address) and security.identity:
        return "TLS is for HOST:PORT, and a Unix socket is guarded by its permissions"
    if is_local(address) or (security.identity and security.token):
        return ""
    if security.token:
        return "beyond loopback, a token needs TLS: add --tls-cert and --tls-key"
    return "" if security.insecure else "beyond loopback it needs TLS and a token, or --insecure"


def _check_path(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()  # Left by a server that was killed.
    with socket.socket(socket.AF_UNIX) as probe:
        probe.bind(str(path))
    path.unlink()


def _to_bind(host: str, port: int) -> str:
    """A machine may map its own name to loopback, where others that use the name cannot call."""
    is_own_name = host.lower().partition(".")[0] == socket.gethostname().lower().partition(".")[0]
    if is_own_name and not is_loopback(host):
        found = socket.getaddrinfo(host, port)
        if any(is_loopback(str(each[4][0])) for each in found):
            return join_address(wildcard(), port)
    return join_address(host, port)


def _check_port(host: str, port: int) -> None:
    with socket.socket(min(each[0] for each in socket.getaddrinfo(host, port))) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Checks a call's token before its request is read. The workers' opens only their methods."""

    def __init__(self, security: Security, worker_methods: Collection[str]) -> None:
        self._security = security
        self._worker_methods = worker_methods

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        details = handler_call_details
        if not _has_token(details, self._security.token):
            if not _has_token(details, self._security.worker_token):
                return _refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
            if details.method.rpartition("/")[2] not in self._worker_methods:
                return _refusal(grpc.StatusCode.PERMISSION_DENIED, "it needs the operator's token")
        return await continuation(details)


def _has_token(details: grpc.HandlerCallDetails, token: str | None) -> bool:
    if token is None:
        return False
    ((key, expected),) = token_metadata(token)
    given = str(dict(details.invocation_metadata or ()).get(key, ""))
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _refusal(code: grpc.StatusCode, message: str) -> "grpc.RpcMethodHandler[Any, Any]":
    async def refuse(requests: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
        await context.abort(code, message)

    return grpc.stream_stream_rpc_method_handler(refuse)
