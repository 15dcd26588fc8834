"""Controller addresses, channels to them, and the mapping between errors and gRPC statuses."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import grpc

from wiresum._errors import ControllerError, Error, InputError
from wiresum.rpc.access import SCHEME, UNIX_PREFIX, Access, join_address, parse, shown
from wiresum.rpc.contact import CONTACT_SECONDS, make_contact
from wiresum.rpc.credentials import read_authority, read_token, token_metadata
from wiresum.rpc.interfaces import is_loopback

CERTIFICATE_NAME = "wiresum"
"""The name in every certificate that wiresum makes. Such a one is trusted at any address."""
_MAX_SOCKET_PATH_BYTES = 107
_TOKEN_VARIABLE = "WIRESUM_TOKEN"
_AUTHORITY_VARIABLE = "WIRESUM_TLS_CA"

_VALUE_ADVICE = f"if the controller printed a {SCHEME} value, set WIRESUM_CONTROLLER to all of it"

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
            f"the socket path in {shown(address)!r} must have 1 to {_MAX_SOCKET_PATH_BYTES} bytes"
        )
    return path.removeprefix("//")


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_port = re.fullmatch("[0-9]{1,9}", port) and int(port) < 1 << 16
    if shown(address) != address:
        raise InputError(
            "an address is unix:PATH or HOST:PORT, but this is a controller's value or part of one"
        )
    if not (host and is_port):
        raise InputError(f"an address is unix:PATH or HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def is_local(address: str) -> bool:
    """Whether the address is a Unix socket or on loopback. Of a value, whether all of them are."""
    if access := parse(address):
        return all(is_loopback(host) for host, _ in access.addresses)
    if socket_path(address) is not None:
        return True
    return is_loopback(host_and_port(address)[0])


def open_channel(
    address: str, *, timeout: float = CONTACT_SECONDS, options: Sequence[tuple[str, int]] = ()
) -> grpc.Channel:
    """A channel to a controller, with gRPC's further `options`.

    A value brings its own token and TLS, and raises ControllerError unless the controller answers
    within `timeout`. A plain address has the environment's token and, over TCP, its TLS.
    """
    # Otherwise gRPC prints a notice whenever the program forks, as data loaders do.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    options = (*_OPTIONS, *options)
    if access := parse(address):
        return _open_pinned(access, min(timeout, CONTACT_SECONDS), options)
    _check_plain(address)
    token, local = read_token(_TOKEN_VARIABLE), is_local(address)
    if socket_path(address) is None and (authority := os.environ.get(_AUTHORITY_VARIABLE)):
        credentials = grpc.ssl_channel_credentials(read_authority(Path(authority)))
        channel = grpc.secure_channel(address, credentials, options=options)
    elif token and not local:
        raise InputError(f"a token goes to {address} only over TLS: set {_AUTHORITY_VARIABLE}")
    else:
        channel = grpc.insecure_channel(address, options=options)
    return grpc.intercept_channel(channel, _TokenBearer(token)) if token else channel


def _check_plain(address: str) -> None:
    if socket_path(address) or shown(address) != address:
        return
    try:
        host_and_port(address)
    except InputError as error:
        advice = _VALUE_ADVICE
        if os.path.isfile(address):  # noqa: PTH113, since Path raises for a name that is too long
            advice = f'set WIRESUM_CONTROLLER to what the file holds, with "$(cat {address})"'
        raise InputError(f"{error}; {advice}") from None


def ignore_web_proxies() -> None:
    """For a daemon's channels to switches, which finsy opens with no way to pass an option.

    gRPC would send them through `http_proxy`, unless this variable overrides it.
    """
    os.environ["grpc_proxy"] = ""  # noqa: SIM112


def _open_pinned(
    access: Access, timeout: float, options: Sequence[tuple[str, int]]
) -> grpc.Channel:
    contact = make_contact(access, timeout)
    target = f"{'ipv6' if ':' in contact.ip else 'ipv4'}:{join_address(contact.ip, contact.port)}"
    channel = grpc.secure_channel(
        target,
        grpc.ssl_channel_credentials(contact.certificate),
        options=[*options, ("grpc.ssl_target_name_override", CERTIFICATE_NAME)],
    )
    return grpc.intercept_channel(channel, _TokenBearer(access.token))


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
    if re.search("certificate.(verify|signature)|hostname verif|peer name", details, re.IGNORECASE):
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
    is_value, address = parse(address) is not None, shown(address)
    match call.code():
        case grpc.StatusCode.INVALID_ARGUMENT:
            return InputError(call.details())
        case grpc.StatusCode.FAILED_PRECONDITION:
            return ControllerError(call.details())
        case grpc.StatusCode.UNAVAILABLE:
            if not (is_value or socket_path(address)) and (
                problem := tls_problem(call.details(), _AUTHORITY_VARIABLE)
            ):
                if not os.environ.get(_AUTHORITY_VARIABLE):
                    problem += f", or {_VALUE_ADVICE}"
                return ControllerError(f"cannot reach the controller at {address}: {problem}")
            return ControllerError(f"no controller at {address}")
        case grpc.StatusCode.UNAUTHENTICATED | grpc.StatusCode.PERMISSION_DENIED:
            advice = f"set {_TOKEN_VARIABLE}_FILE or {_TOKEN_VARIABLE}"
            if is_value:
                whose = (
                    "operator's" if call.code() == grpc.StatusCode.PERMISSION_DENIED else "whole"
                )
                advice = f"set WIRESUM_CONTROLLER to the {whose} value that it printed or saved"
            return InputError(
                f"the controller at {address} refused the call: {call.details()} ({advice})"
            )
        case grpc.StatusCode.UNIMPLEMENTED:
            return ControllerError(
                f"the server at {address} is not a wiresum controller, or is too old for this"
            )
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return ControllerError(f"no controller at {address} answered in time")
        case _:
            return ControllerError(f"the controller at {address} failed: {call.details()}")
