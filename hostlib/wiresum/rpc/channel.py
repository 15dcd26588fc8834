"""Controller addresses, channels to them, and the mapping between errors and gRPC statuses."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Any, cast

import grpc

from wiresum._errors import ControllerError, Error, InputError
from wiresum.rpc.credentials import read_authority, read_token, token_metadata

UNIX_PREFIX = "unix:"
_MAX_SOCKET_PATH_BYTES = 107
_TOKEN_VARIABLE = "WIRESUM_TOKEN"
_AUTHORITY_VARIABLE = "WIRESUM_TLS_CA"

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # A connection of its own, so that one channel's back-off never delays another.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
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
        raise InputError(f"an address is unix:PATH or HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def is_local(address: str) -> bool:
    """Whether the address is a Unix socket or on loopback."""
    if socket_path(address) is not None:
        return True
    host, _ = host_and_port(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def open_channel(address: str) -> grpc.Channel:
    """A channel to a controller, with the environment's token and, over TCP, its TLS."""
    token, local = read_token(_TOKEN_VARIABLE), is_local(address)
    # Otherwise gRPC prints a notice whenever the program forks, as data loaders do.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if socket_path(address) is None and (authority := os.environ.get(_AUTHORITY_VARIABLE)):
        credentials = grpc.ssl_channel_credentials(read_authority(Path(authority)))
        channel = grpc.secure_channel(address, credentials, options=_OPTIONS)
    elif token and not local:
        raise InputError(f"a token goes to {address} only over TLS: set {_AUTHORITY_VARIABLE}")
    else:
        channel = grpc.insecure_channel(address, options=_OPTIONS)
    return grpc.intercept_channel(channel, _TokenBearer(token)) if token else channel


class _TokenBearer(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
    """Adds the token to each call. gRPC's call credentials need TLS, and start threads."""

    def __init__(self, token: str) -> None:
        self._metadata = token_metadata(token)

    def intercept_unary_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=self._metadata), request)

    def intercept_unary_stream(self, continuation: Any, details: Any, request: Any) -> Any:
        return self.intercept_unary_unary(continuation, details, request)


def tls_problem(details: str, setting: str) -> str:
    """The fault with TLS that gRPC's `details` point to, if any. `setting` turns TLS on."""
    if re.search("certificate.verify|hostname verif|peer name", details, re.IGNORECASE):
        return f"its certificate is expired, is for another address or is not signed by {setting}"
    if "WRONG_VERSION_NUMBER" in details:
        return f"it does not use TLS, but {setting} is set"
    if re.search("failed to connect.*(socket closed|reset by peer|end of tcp)", details, re.I):
        return f"it hung up; if it uses TLS, set {setting}"
    return ""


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
            if not socket_path(address) and (
                problem := tls_problem(call.details(), _AUTHORITY_VARIABLE)
            ):
                return ControllerError(f"cannot reach the controller at {address}: {problem}")
            return ControllerError(f"no controller at {address}")
        case grpc.StatusCode.UNAUTHENTICATED | grpc.StatusCode.PERMISSION_DENIED:
            return InputError(
                f"the controller at {address} refused the call: {call.details()} "
                f"(set {_TOKEN_VARIABLE}_FILE or {_TOKEN_VARIABLE})"
            )
        case grpc.StatusCode.UNIMPLEMENTED:
            return ControllerError(f"the server at {address} is not a wiresum controller")
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return ControllerError(f"no controller at {address} answered in time")
        case _:
            return ControllerError(f"the controller at {address} failed: {call.details()}")
