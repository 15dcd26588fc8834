"""A controller's value, `wiresum://SECRET@HOST:PORT[,HOST:PORT...]`, which is all a client needs.

SECRET holds a token and the fingerprint of the controller's certificate. No message here quotes
it, and any other message about a controller must go through `shown`.
"""

import base64
import hashlib
import ipaddress
import re
from dataclasses import dataclass, field

from wiresum._errors import InputError

SCHEME = "wiresum://"
UNIX_PREFIX = "unix:"
TOKEN_BYTES = 16
MOST_ADDRESSES = 64
# A token's first digit, by which a switch knows the wrong value without asking the controller.
WORKER_MARK, OPERATOR_MARK = "0", "8"

_SECRET = re.compile(r"[A-Za-z0-9_-]{64}")
_PART_OF_SECRET = re.compile(r"[A-Za-z0-9_-]{32,}(?![\w.-]*:\d+$)|[A-Za-z0-9_-]{64,}")
_QUOTED_SECRET = re.compile(r"(?:(?<=wiresum://)|(?<=wiresum:/))[\w-]{16,}|[\w-]{64}(?=@)")
_ADDRESS = re.compile(
    r"(?:\[(?P<ip>[\da-f:.]+)\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):(?P<port>\d{1,5})",
    re.ASCII | re.IGNORECASE,
)
# What copying from a terminal, a web page or a file of variables leaves around a value.
_WRAPPING = " \t\r\n\"'`\ufeff\u00a0\u2018\u2019\u201c\u201d"

Address = tuple[str, int]


@dataclass(frozen=True)
class Access:
    """The parts of a value. The token is TOKEN_BYTES in hexadecimal."""

    token: str = field(repr=False)
    fingerprint: bytes = field(repr=False)
    addresses: tuple[Address, ...]

    @property
    def value(self) -> str:
        secret = base64.urlsafe_b64encode(bytes.fromhex(self.token) + self.fingerprint).decode()
        return f"{SCHEME}{secret}@{self.place}"

    @property
    def place(self) -> str:
        return ",".join(join_address(*address) for address in self.addresses)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def fingerprint_of(certificate: bytes) -> bytes:
    """Of a certificate in DER."""
    return hashlib.sha256(certificate).digest()


def parse(controller: str) -> Access | None:
    """The parts of a value, or None for a plain address such as `unix:PATH` or `HOST:PORT`."""
    if not _is_meant_as_value(controller):
        return None
    value = controller.strip(_WRAPPING)
    if not value.startswith(SCHEME):
        raise _malformed(f"it does not start with {SCHEME}")
    if re.search(r"\s", value):
        raise _malformed("it has a space or a line break inside")
    secret, _, place = value.removeprefix(SCHEME).partition("@")
    if not place:
        raise _malformed("it ends before its address")
    if not _SECRET.fullmatch(secret):
        raise _malformed("its secret is cut short or altered")
    parts = place.removesuffix("/").split(",")
    if len(parts) > MOST_ADDRESSES:
        raise _malformed(f"it has more than {MOST_ADDRESSES} addresses")
    decoded = base64.urlsafe_b64decode(secret)
    addresses = tuple(_parse_address(part, number) for number, part in enumerate(parts, 1))
    return Access(decoded[:TOKEN_BYTES].hex(), decoded[TOKEN_BYTES:], addresses)


def shown(controller: str) -> str:
    """What a message may say of a controller's value or address, even of a malformed one."""
    try:
        access = parse(controller)
    except InputError:
        return f"{SCHEME}..."
    if access:
        return access.place
    if controller.startswith(UNIX_PREFIX):
        return controller
    return _PART_OF_SECRET.sub("...", controller)


def without_secrets(message: str) -> str:
    """For a message that may quote a value that was given in the place of something else."""
    return _QUOTED_SECRET.sub("...", message)


def _is_meant_as_value(controller: str) -> bool:
    if SCHEME in controller.lower():
        return True
    return "@" in controller and not controller.startswith(UNIX_PREFIX)


def _parse_address(text: str, number: int) -> Address:
    problem = _malformed(f"its address number {number} is not HOST:PORT or [IPV6]:PORT")
    match = _ADDRESS.fullmatch(text)
    if not (match and 0 < int(match["port"]) < 1 << 16):
        raise problem
    try:
        return match["name"] or str(ipaddress.IPv6Address(match["ip"])), int(match["port"])
    except ValueError:
        raise problem from None


def _malformed(problem: str) -> InputError:
    return InputError(
        f"the controller's value is not {SCHEME}SECRET@HOST:PORT: {problem}; "
        "copy the whole of it again"
    )
