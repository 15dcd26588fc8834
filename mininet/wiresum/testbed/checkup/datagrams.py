"""Tries the paths between ranks, each way on its own, with datagrams that are never fragmented."""

import errno
import hmac
import math
import socket
import struct
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress

from wiresum.common.failures import describe_errno
from wiresum.rpc.access import Address, join_address
from wiresum.testbed.checkup import sizes
from wiresum.testbed.checkup.facts import Path

KEY_BYTES = 16

# The key, whether it is an answer, the sender's rank, the probe's size and when that was sent.
_HEADER = struct.Struct(f"!{KEY_BYTES}s?HHd")
_IP_MTU_DISCOVER, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE = 10, 23, 3
_BUFFER_BYTES = 4 << 20
_STOP_SECONDS = 0.05
_PASSING_ERRORS = (errno.EMSGSIZE, errno.ENOBUFS, errno.EAGAIN)


class Prober(AbstractContextManager["Prober"]):
    """Answers the peers' probes until its `with` block ends. It sends only to their addresses."""

    def __init__(
        self, datagrams: socket.socket, rank: int, key: bytes, peers: Mapping[int, Address]
    ) -> None:
        self.heard: set[int] = set()
        self._socket, self._rank, self._key, self._peers = datagrams, rank, key, peers
        self._paths = {
            peer: Path(rank, peer, join_address(*address), sizes.interface_mtu(address[0]))
            for peer, address in peers.items()
        }
        datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        datagrams.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_PROBE)
        if datagrams.family == socket.AF_INET6:
            datagrams.setsockopt(socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE)
        datagrams.settimeout(_STOP_SECONDS)
        self._is_stopping = False
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __exit__(self, *exception: object) -> None:
        self._is_stopping = True
        self._listener.join()

    def try_paths(self) -> list[Path]:
        """Only the other end can tell whether a path without answers `arrives`."""
        limits = {peer: path.interface_mtu for peer, path in self._paths.items()}
        sizes.search(limits, self._probe, lambda peer: self._paths[peer].mtu or 0)
        return list(self._paths.values())

    def _probe(self, peer: int, size: int) -> None:
        headers = 8 + (40 if ":" in self._peers[peer][0] else 20)
        probe = _HEADER.pack(self._key, False, self._rank, size, time.monotonic())
        self._send(peer, probe.ljust(size - headers, b"\0"))

    def _send(self, peer: int, datagram: bytes) -> None:
        ip, port = self._peers[peer]
        if self._socket.family == socket.AF_INET6 and ":" not in ip:
            ip = f"::ffff:{ip}"
        try:
            self._socket.sendto(datagram, (ip, port))
        except OSError as error:
            if error.errno and error.errno not in _PASSING_ERRORS:
                self._paths[peer].refusal = describe_errno(error.errno)

    def _listen(self) -> None:
        while not self._is_stopping:
            with suppress(OSError, struct.error):
                self._take(*_HEADER.unpack(self._socket.recv(_HEADER.size)))

    def _take(self, key: bytes, is_answer: bool, peer: int, size: int, sent_at: float) -> None:
        if not (hmac.compare_digest(key, self._key) and peer in self._paths):
            return
        self.heard.add(peer)
        if not is_answer:
            self._send(peer, _HEADER.pack(key, True, self._rank, size, sent_at))
            return
        path = self._paths[peer]
        path.mtu = max(path.mtu or 0, size)
        path.round_trip = min(path.round_trip or math.inf, time.monotonic() - sent_at)
