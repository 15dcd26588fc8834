"""Leads the ranks of a launch through the checks."""

import contextlib
import hashlib
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib import metadata
from typing import Any

import wiresum
from wiresum import joining
from wiresum.controller.client import Client
from wiresum.rpc import access, interfaces, peers
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import MAX_DOMAINS, PROTOCOL, check_rank
from wiresum.softswitch.sockets import granted_buffer_bytes
from wiresum.testbed.checkup.datagrams import KEY_BYTES, Prober
from wiresum.testbed.checkup.diagnosis import Report, diagnose
from wiresum.testbed.checkup.facts import Path, Rank
from wiresum.testbed.checkup.servers import paths_to_servers

# What a rank may spend on its checks between two meetings, besides the timeout.
_WORK_SECONDS = 30.0


def survey(timeout: float, show: Callable[[Report], None]) -> tuple[bool, str]:
    """Every rank calls it. Returns whether all is well, and the machine that has the report.

    That is empty except on the first rank of each other machine. Rank 0 shows the report before
    any rank returns, since a launcher ends them all once one has failed.
    """
    rank, size = joining.rank_and_size(None, None)
    check_rank(rank, size)
    return _Survey(rank, size, timeout).run(show)


class _Survey:
    def __init__(self, rank: int, size: int, timeout: float) -> None:
        self._size, self._timeout = size, timeout
        self._named = os.environ.get("WIRESUM_CONTROLLER")
        self._me = Rank(
            rank=rank,
            machine=os.environ.get("WIRESUM_HOST") or socket.gethostname(),
            network=joining.network_identity(),
            version=_version(),
            buffer_bytes=granted_buffer_bytes(),
            controller="",
        )
        self._paths: list[Path] = []
        self._heard: list[int] = []
        self._checked_fabric = False
        self._meetings = 0

    def run(self, show: Callable[[Report], None]) -> tuple[bool, str]:
        with self._noting_errors():
            self._me.controller = _describe_controller(self._named)
            interfaces.allowed_ports()
            interfaces.chosen_address()
        opening = self._meet(asdict(self._me), _open)

        def conclude(accounts: list[dict[str, Any]]) -> tuple[bool, str]:
            paths = [Path(**path) for account in accounts for path in account["paths"]]
            for path in paths:
                if isinstance(path.target, int):
                    path.arrives = path.source in accounts[path.target]["heard"]
            ranks = [Rank(**account["rank"]) for account in accounts]
            report = diagnose(ranks, paths, checked_fabric=self._checked_fabric)
            show(report)
            return report.ok, self._me.machine

        with contextlib.ExitStack() as until_the_end:
            if opening["is_sound"]:
                self._check_network(opening, until_the_end)
            paths = [asdict(path) for path in self._paths]
            account = {"rank": asdict(self._me), "paths": paths, "heard": self._heard}
            is_ok, machine = self._meet(account, conclude)
        me, machines = self._me.rank, opening["machines"]
        return is_ok, machine if me and machines.index(machines[me]) == me else ""

    def _check_network(self, opening: dict[str, Any], until_the_end: contextlib.ExitStack) -> None:
        controller = ""
        own: dict[str, bool | str] = {}
        with contextlib.ExitStack() as while_probing:
            with self._noting_errors():
                finding = joining.named_or_private(
                    self._named, joining.through_launcher, self._party()
                )
                controller = until_the_end.enter_context(finding)
                with Client(controller) as client:
                    fabric = client.fabric()
                own = {"is_routed": fabric.routed, "has_servers": bool(fabric.switches)}
                if fabric.routed:
                    datagrams, peer = peers.bind_datagrams(controller)
                    while_probing.enter_context(datagrams)
                    own["peer"] = peer.SerializeToString().hex()
            contacts = self._meet(own, list)
            reached = [rank for rank, contact in enumerate(contacts) if contact]
            if not all(contacts[rank]["is_routed"] for rank in reached):
                self._check_fabric(opening["job"], is_everybody_here=len(reached) == self._size)
                return
            bound = {
                rank: pb.Peer.FromString(bytes.fromhex(contacts[rank]["peer"]))
                for rank in reached
                if "peer" in contacts[rank]
            }
            machines, me = opening["machines"], self._me.rank
            firsts = sorted({machines[rank]: rank for rank in reversed(bound)}.values())
            prober = None
            if me in bound:
                # Every port is tried from every other machine, but not from each of its ranks.
                targets = {
                    rank: (peers.ip_of(peer, controller), peer.udp_port)
                    for rank, peer in bound.items()
                    if machines[rank] != machines[me] and (me in firsts or rank in firsts)
                }
                prober = Prober(datagrams, me, bytes.fromhex(opening["key"]), targets)
                self._paths += while_probing.enter_context(prober).try_paths()
            self._meet(None, len)  # Until then a peer may still need answers.
        self._heard = sorted(prober.heard) if prober else []
        # The ranks of one machine never use a server.
        firsts = firsts[:MAX_DOMAINS]
        if me in firsts and len(firsts) > 1 and contacts[firsts[0]]["has_servers"]:
            settings = joining.Settings(
                opening["job"], firsts.index(me), len(firsts), controller, self._timeout
            )
            with self._noting_errors():
                self._paths += until_the_end.enter_context(paths_to_servers(settings, me))

    def _check_fabric(self, job: str, is_everybody_here: bool) -> None:
        """On a cabled fabric, `init` tries each path with a packet of full size."""
        self._checked_fabric = is_everybody_here
        if is_everybody_here:
            with self._noting_errors(), wiresum.init(job=job, timeout=self._timeout) as comm:
                comm.barrier()

    def _party(self) -> joining.Party:
        timeout = self._timeout + (self._timeout + _WORK_SECONDS if self._meetings else 0)
        self._meetings += 1
        return joining.Party("doctor", self._me.rank, self._size, timeout)

    def _meet(self, mine: object, decide: Callable[[list[Any]], Any]) -> Any:
        return joining.meet(joining.through_launcher, self._party(), mine, decide)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except wiresum.Error as error:
            self._me.problems.append(str(error))


def _open(introductions: list[dict[str, Any]]) -> dict[str, Any]:
    """Ranks that disagree on the controller or the version cannot try the paths together."""
    ranks = [Rank(**each) for each in introductions]
    numbers: dict[str, int] = {}
    agree = len({(each.controller, each.version) for each in ranks}) == 1
    return {
        "is_sound": agree and not any(each.problems for each in ranks),
        "machines": [numbers.setdefault(each.network, len(numbers)) for each in ranks],
        "key": secrets.token_hex(KEY_BYTES),
        "job": f"doctor-{secrets.token_hex(4)}",
    }


def _describe_controller(controller: str | None) -> str:
    """Machines may know one controller by different addresses, but by only one certificate."""
    if not controller:
        return ""
    if parts := access.parse(controller):
        return f"the value of controller {hashlib.sha256(parts.fingerprint).hexdigest()[:6]}"
    return "a plain address"


def _version() -> str:
    try:
        return f"{metadata.version('wiresum')}, protocol {PROTOCOL}"
    except metadata.PackageNotFoundError:
        return f"not installed, protocol {PROTOCOL}"
