import itertools
import os
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import SWITCH_TOKEN, Insecure, TlsCert, TlsKey, TopologyFile, token_file

if TYPE_CHECKING:
    from wiresum.controller.topology import Topology
    from wiresum.rpc.serving import Security


def switch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The switch's name in the topology.")],
    topology: TopologyFile,
    ports: Annotated[
        list[str] | None,
        typer.Option(
            "--port",
            metavar="N=INTERFACE",
            help="Give one for each port in use. Where hosts are learned, N= may be left out.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Where P4Runtime listens. [default: the topology's address]"
        ),
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    switch_token_file: Annotated[Path | None, token_file("the switches'", SWITCH_TOKEN)] = None,
    insecure: Insecure = False,
) -> None:
    """Run the embedded switch on real network interfaces.

    It needs root, and forwards nothing until the controller programs it. It runs until it is
    interrupted or terminated. Beyond loopback it needs the operator's value in
    WIRESUM_CONTROLLER, from a controller that has made its own tokens, or else TLS and a token.

    \b
    Example:
      sudo -E wiresum switch leaf1 --topology cluster.yaml --port 1=eth1 --port 2=eth2
    """
    from wiresum.controller.topology.files import load_cluster
    from wiresum.controller.topology.model import LearningTopology
    from wiresum.rpc.channel import socket_path
    from wiresum.rpc.credentials import read_identity, read_token
    from wiresum.rpc.serving import Security
    from wiresum.softswitch.config import Interface, Port, Shaping, SwitchConfig
    from wiresum.softswitch.daemon import serve

    cluster = load_cluster(topology)
    if name not in cluster.switch_by_name:
        raise InputError(f"{topology} has no switch {name!r}: {', '.join(cluster.switch_by_name)}")
    described = cluster.switch_by_name[name]
    address = listen or described.address
    if address is None:
        raise InputError(f"{topology} gives switch {name} no address: add one, or pass --listen")
    rates = _port_rates(cluster, name)
    learns = isinstance(cluster, LearningTopology)
    interfaces = _parse_ports(_numbered(ports or [], rates) if learns else ports or [])
    if not learns and (unknown := sorted(interfaces.keys() - rates.keys())):
        raise InputError(f"{topology} connects nothing to port {unknown[0]} of {name}")
    if missing := sorted(rates.keys() - interfaces.keys()):
        needed = " ".join(f"--port {number}=INTERFACE" for number in missing)
        raise InputError(f"switch {name} has ports without an interface: add {needed}")
    if not interfaces and learns:
        raise InputError(f"switch {name} has no ports: add --port INTERFACE for each")
    config = SwitchConfig(
        name=name,
        device_id=described.device_id,
        address=address,
        mtu=cluster.mtu,
        # Pacing at the link's rate keeps the queue where the P4 program can see it.
        ports=tuple(
            Port(number, Interface(interface), egress=Shaping(rate=rates.get(number)))
            for number, interface in interfaces.items()
        ),
    )
    security = Security(
        identity=read_identity(tls_cert, tls_key),
        token=read_token(SWITCH_TOKEN, switch_token_file),
        insecure=insecure,
    )
    if security == Security() and not socket_path(address):
        security = _security_from_value(address) or security
    if security.token and not security.identity:
        raise InputError("the switches' token is sent only over TLS: add --tls-cert and --tls-key")
    serve(
        [config],
        on_ready=lambda at: print(f"switch {name} listening on {at[name]}", flush=True),
        security=security,
    )


def _security_from_value(address: str) -> "Security | None":
    from wiresum.rpc.access import WORKER_MARK, parse
    from wiresum.rpc.channel import is_local
    from wiresum.rpc.switch_keys import switch_security

    access = parse(os.environ.get("WIRESUM_CONTROLLER", ""))
    if access and not access.token.startswith(WORKER_MARK):
        return switch_security(access.token)
    if is_local(address):
        return None
    if access:
        raise InputError(
            "WIRESUM_CONTROLLER has the workers' value, but a switch needs the operator's: "
            "'wiresum controller' names the file that holds it"
        )
    raise InputError(
        f"cannot listen on {address}: beyond loopback it needs the operator's value in "
        "WIRESUM_CONTROLLER (sudo keeps it only with -E), or TLS and a token, or --insecure"
    )


def _port_rates(cluster: "Topology", name: str) -> dict[int, int | None]:
    hosts = [*cluster.hosts, *getattr(cluster, "awaited", ())]
    return (
        {host.port: host.rate for host in hosts if host.switch == name and host.port}
        | {link.a_port: link.rate for link in cluster.links if link.a == name}
        | {link.b_port: link.rate for link in cluster.links if link.b == name}
    )


def _numbered(assignments: list[str], reserved: Container[int]) -> list[str]:
    """Gives each bare interface the lowest port that neither they nor the topology name."""
    named = {each.partition("=")[0] for each in assignments if "=" in each}
    free = (n for n in itertools.count(1) if n not in reserved and str(n) not in named)
    return [each if "=" in each else f"{next(free)}={each}" for each in assignments]


def _parse_ports(assignments: list[str]) -> dict[int, str]:
    interfaces: dict[int, str] = {}
    for assignment in assignments:
        number, _, interface = assignment.partition("=")
        if not (number.isdecimal() and interface):
            raise InputError(f"--port takes N=INTERFACE, such as 1=eth1, not {assignment!r}")
        if int(number) in interfaces:
            raise InputError(f"--port gives port {number} twice")
        interfaces[int(number)] = interface
    return interfaces
