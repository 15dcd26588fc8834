"""The keys of a topology file and what each accepts."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import Field, model_validator

from wiresum.controller.topology.model import FORMAT_VERSION, MAX_MTU, MAX_PORT, MIN_MTU, Switch
from wiresum.controller.topology.validation import (
    Delay,
    Entry,
    Name,
    Rate,
    Size,
    integer,
    scalar,
)

_MAC = re.compile(r"([0-9a-f]{1,2}[:-]){5}[0-9a-f]{1,2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}|[0-9a-f]{12}")
_ENDPOINT = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")


def parse_ip(text: str) -> IPv4Address:
    try:
        address = IPv4Address(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not an IPv4 address such as 10.0.0.1") from None
    if address.packed[0] == 0 or address.is_multicast or address.is_reserved:
        raise ValueError(f"{address} is not a unicast address")
    return address


def parse_mac(text: str) -> str:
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
    parse_ip(_endpoint(text).rpartition(":")[0])
    return text


Ip = Annotated[IPv4Address, scalar(parse_ip)]
Mac = Annotated[str, scalar(parse_mac)]
Port = Annotated[int, integer(1, MAX_PORT)]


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
    memory: Size | None = None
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


class AwaitedHostEntry(HostEntry):
    may_be_a_name = True
    switch: Name | None = None  # type: ignore[assignment]


class TopologyFile(Entry):
    version: Annotated[int, integer(1, FORMAT_VERSION)] = FORMAT_VERSION
    mtu: Annotated[int, integer(MIN_MTU, MAX_MTU)] = MIN_MTU
    service_ip: Ip | None = None
    service_mac: Mac | None = None
    switches: Annotated[list[SwitchEntry], Field(min_length=1, fail_fast=True)]
    hosts: Annotated[list[HostEntry], Field(min_length=1, fail_fast=True)]
    links: Annotated[list[LinkEntry], Field(fail_fast=True)] = Field([])
    learn: bool = False


class LearningFile(TopologyFile):
    """With `learn: true`."""

    service_ip: Ip
    hosts: Annotated[list[AwaitedHostEntry], Field(fail_fast=True)] = Field([])  # type: ignore[assignment]


class Learning(Entry):
    """The one key that says which of the two forms a file has."""

    learn: bool = False
