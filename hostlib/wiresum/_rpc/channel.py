"""Controller addresses, channels to them, and the mapping between errors and gRPC statuses."""

import os
from typing import cast

import grpc

from wiresum._errors import ControllerError, Error, InputError

UNIX_PREFIX = "unix:"
_MAX_SOCKET_PATH_BYTES = 107

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # A connection of its own, so that one channel's back-off never delays another.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.max_receive_message_length", 64 << 20),
)


def socket_path(address: str) -> str | None:
    """The path in a `unix:PATH` address, or None for any other address."""
    if not address.startswith(UNIX_PREFIX):
        return None
    path = address.removeprefix(UNIX_PREFIX)
    if not 0 < len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        raise InputError(
            f"the socket path in {address!r} must have 1 to {_MAX_SOCKET_PATH_BYTES} bytes"
        )
    return path.removeprefix("//")


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise InputError(f"a controller address is unix:PATH or HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def open_channel(address: str) -> grpc.Channel:
    if socket_path(address) is None:
        host_and_port(address)
    # Otherwise gRPC prints a notice whenever the program forks, as data loaders do.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    return grpc.insecure_channel(address, options=_OPTIONS)


def status_of(error: Error) -> grpc.StatusCode:
    """The status under which the controller reports `error`."""
    if isinstance(error, InputError):
        return grpc.StatusCode.INVALID_ARGUMENT
    return grpc.StatusCode.FAILED_PRECONDITION


def error_of(failure: grpc.RpcError, address: str) -> Error:
    """The error that a failed call to the controller at `address` stands for."""
    call = cast(grpc.Call, failure)
    match call.code():
        case grpc.StatusCode.INVALID_ARGUMENT:
            return InputError(call.details())
        case grpc.StatusCode.FAILED_PRECONDITION:
            return ControllerError(call.details())
        case grpc.StatusCode.UNAVAILABLE:
            return ControllerError(f"no controller at {address}")
        case grpc.StatusCode.UNIMPLEMENTED:
            return ControllerError(f"the server at {address} is not a wiresum controller")
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return ControllerError(f"no controller at {address} answered in time")
        case _:
            return ControllerError(f"the controller at {address} failed: {call.details()}")
