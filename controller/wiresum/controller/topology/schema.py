"""The keys of a topology file and what each accepts."""

import difflib
import re
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import Annotated, ClassVar, Self, TypeVar

from pydantic import BaseModel, Field, PlainValidator, ValidationError, model_validator

from wiresum.controller.topology.document import Document
from wiresum.controller.topology.model import FORMAT_VERSION, MAX_MTU, MAX_PORT, MIN_MTU, Switch
from wiresum.controller.topology.units import parse_rate, parse_size, parse_time

_T = TypeVar("_T")
_File = TypeVar("_File", bound=BaseModel)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_MAC = re.compile(r"([0-9a-f]{1,2}[:-]){5}[0-9a-f]{1,2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}|[0-9a-f]{12}")
_ENDPOINT = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")


def scalar(parse: Callable[[str], _T]) -> PlainValidator:
    def validate(value: object) -> _T:
        if not isinstance(value, str):
            raise ValueError("expected a single value")
        return parse(value)

    return PlainValidator(validate)


def integer(least: int, most: int) -> PlainValidator:
    def parse(text: str) -> int:
        match = re.fullmatch(r"\+?([0-9]{1,20})(\.0*)?", text)
        if not match or not least <= int(match[1]) <= most:
            raise ValueError(f"{text[:40]!r} is not a whole number from {least} to {most}")
        return int(match[1])

    return scalar(parse)


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"{text[:40]!r} is not a name: use up to 63 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit"
        )
    return text


def _ip(text: str) -> IPv4Address:
    try:
        address = IPv4Address(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not an IPv4 address such as 10.0.0.1") from None
    if address.packed[0] == 0 or address.is_multicast or address.is_reserved:
        raise ValueError(f"{address} is not a unicast address")
    return address


def _mac(text: str) -> str:
    if not _MAC.fullmatch(text.lower()):
        raise ValueError(f"{text[:40]!r} is not a MAC address such as 02:00:00:00:00:01")
    octets = bytes.fromhex("".join(part.zfill(2) for part in re.split("[:.-]", text)))
    if octets[0] & 1 or not any(octets):
        raise ValueError(f"{text} is not a unicast MAC address")
    return octets.hex(":")


def _endpoint(text: str) -> str:
    match = _ENDPOINT.fullmatch(text)
    if not match or not 0 < int(match[2]) < 2**16:
        raise ValueError(f"{text[:40]!r} is not an address and port such as 127.0.0.1:9559")
    return text


def _server(text: str) -> str:
    return text if re.fullmatch(r"unix:[ -~]{1,110}", text) else _endpoint(text)


def _gateway(text: str) -> str:
    _ip(_endpoint(text).rpartition(":")[0])
    return text


Name = Annotated[str, scalar(_name)]
Ip = Annotated[IPv4Address, scalar(_ip)]
Mac = Annotated[str, scalar(_mac)]
Port = Annotated[int, integer(1, MAX_PORT)]
Rate = Annotated[int, scalar(parse_rate)]
Delay = Annotated[float, scalar(parse_time)]


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about a misspelt word, or nothing."""
    close = difflib.get_close_matches(word[:63].lower(), known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
        super().__init__(f"unknown key {key[:40]!r}{hint}")
        self.key = key


class Entry(BaseModel):
    may_be_a_name: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, str) and cls.may_be_a_name:
            return {"name": data}
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, from: {', '.join(known)}")
        for key in data:
            if key not in known:
                raise _UnknownKeyError(key, known)
        return {key: value for key, value in data.items() if value is not None}


class HostEntry(Entry):
    name: Name
    switch: Name
    port: Port | None = None
    ip: Ip | None = None
    mac: Mac | None = None
    rate: Rate | None = None
    delay: Delay = 0.0
    gateway: Annotated[str, scalar(_gateway)] | None = None


class SwitchEntry(Entry):
    may_be_a_name = True
    name: Name
    address: Annotated[str, scalar(_server)] | None = None
    device_id: Annotated[int, integer(0, 2**64 - 1)] = Switch.device_id
    memory: Annotated[int, scalar(parse_size)] | None = None
    slots: Annotated[int, integer(0, 2**32 - 1)] | None = None
    aggregate: bool = Switch.aggregate
    kind: Name = Switch.kind

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.memory is not None and self.slots is not None:
            raise ValueError("give 'memory' or 'slots', not both")
        return self


class LinkEntry(Entry):
    a: Name
    b: Name
    a_port: Port | None = None
    b_port: Port | None = None
    rate: Rate | None = None
    delay: Delay = 0.0


class TopologyFile(Entry):
    version: Annotated[int, integer(1, FORMAT_VERSION)] = FORMAT_VERSION
    mtu: Annotated[int, integer(MIN_MTU, MAX_MTU)] = MIN_MTU
    service_ip: Ip | None = None
    service_mac: Mac | None = None
    switches: Annotated[list[SwitchEntry], Field(min_length=1, fail_fast=True)]
    hosts: Annotated[list[HostEntry], Field(min_length=1, fail_fast=True)]
    links: Annotated[list[LinkEntry], Field(fail_fast=True)] = []


_MESSAGES = {
    "list_type": "expected a list",
    "too_short": "expected at least one entry",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
}


def validate(document: Document) -> TopologyFile:
    return validate_as(document, TopologyFile, FORMAT_VERSION)


def validate_as(document: Document, form: type[_File], newest: int) -> _File:
    """Checks each value on its own, and reports the first fault."""
    if document.data is None:
        raise document.error((), "the file is empty")
    _refuse_newer_version(document, newest)
    try:
        return form.model_validate(document.data)
    except ValidationError as error:
        fault = error.errors()[0]
    place, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError):
        raise document.error(place, str(cause), key=cause.key)
    if fault["type"] == "missing":
        raise document.error(place[:-1], f"the key {place[-1]!r} is missing")
    raise document.error(place, str(cause or _MESSAGES.get(fault["type"], fault["msg"])))


def _refuse_newer_version(document: Document, newest: int) -> None:
    """Comes first, since a newer file's other keys would give a misleading error."""
    version = document.data.get("version") if isinstance(document.data, dict) else None
    if re.fullmatch("[0-9]{1,9}", str(version)) and int(str(version)) > newest:
        raise document.error(
            ("version",),
            f"format {version} is newer than format {newest}: upgrade wiresum to read it",
        )
