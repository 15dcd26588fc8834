"""A switch's ports and the thread that forwards between them."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from wiresum import InputError
from wiresum.p4 import ETHERNET_BYTES
from wiresum.softswitch import _switch, sockets
from wiresum.softswitch.config import HOST_QUEUE, SWITCH_QUEUE, Shaping, SwitchConfig

MAX_FRAME_BYTES = 65535
_CLOSING_THREADS = 32
# The queue before an ingress link stands for the one in the host's own network card.
_DEFAULT_QUEUE = {"ingress": HOST_QUEUE, "egress": SWITCH_QUEUE}


class Ports:
    """Forwards from when it is made until it is closed. Until `run`, it drops every frame."""

    def __init__(self, config: SwitchConfig) -> None:
        with contextlib.ExitStack() as resources:
            cpu, self.cpu_socket = sockets.open_cpu_port()
            resources.enter_context(self.cpu_socket)
            self._sockets = {config.cpu_port: cpu}
            resources.callback(self._close_sockets)
            described = [
                self._describe(config, config.cpu_port, MAX_FRAME_BYTES, Shaping(), Shaping())
            ]
            max_frame = config.mtu + ETHERNET_BYTES
            for port in config.ports:
                try:
                    self._sockets[port.number] = sockets.open_wire(port.wire, config.mtu)
                except (OSError, InputError) as error:
                    where = f"switch {config.name}, port {port.number}"
                    raise InputError(f"{where}: {error}") from error
                described.append(
                    self._describe(config, port.number, max_frame, port.ingress, port.egress)
                )
            self._forwarder = _switch.Forwarder(tuple(described))
            resources.callback(self._forwarder.close)
            self._resources = resources.pop_all()

    def run(self, core: _switch.Core) -> None:
        """Forward with this datapath from now on."""
        self._forwarder.run(core)

    def open_job(
        self, port: int, job: int, epoch: int, server: int, key: bytes, addresses: Iterable[bytes]
    ) -> None:
        """Open a gateway's tunnels to a job's ranks, in place of any other job with its id.

        `server` is this one's number, and each address is one from `rpc.peers.address_of`. Tunnels
        that are open with the same key stay as they are.
        """
        try:
            self._forwarder.open_job(port, job, epoch, server, key, b"".join(addresses))
        except ValueError as error:
            raise InputError(f"cannot serve job {job}: {error}") from None

    def close_job(self, port: int, job: int, epoch: int) -> None:
        self._forwarder.close_job(port, job, epoch)

    @contextlib.contextmanager
    def tapping(self, port: int) -> Iterator[Callable[[], tuple[bytes, int]]]:
        """Keeps copies of a port's frames, or with -1 of every port's, for the length of a block.

        It gives a function that takes them, as native/tap.h packs them, with the number missed.
        """
        try:
            tap = self._forwarder.open_tap(port)
        except ValueError as error:
            raise InputError(str(error)) from None
        try:
            yield lambda: self._forwarder.take_tap(tap)
        finally:
            self._forwarder.close_tap(tap)

    def counts(self) -> dict[str, Any]:
        """For each port and direction, its frames, bytes and losses by cause.

        They are taken between two rounds of the thread: a frame that is counted has been dropped,
        sent, or left waiting.
        """
        by_port = {}
        for number, counts in zip(self._sockets, self._forwarder.counts(), strict=True):
            overflows = self._sockets[number].overflows() + counts.pop("workers_overflows")
            counts["ingress"]["losses"]["socket_full"] = overflows
            if counts["refused"] is None:
                del counts["refused"]
            by_port[str(number)] = counts
        return by_port

    def close(self) -> None:
        self._resources.close()

    def _close_sockets(self) -> None:
        # The kernel makes each packet socket wait tens of milliseconds, so let them wait together.
        with ThreadPoolExecutor(_CLOSING_THREADS) as pool:
            list(pool.map(sockets.PortSocket.close, self._sockets.values()))

    def _describe(
        self, config: SwitchConfig, number: int, max_frame: int, ingress: Shaping, egress: Shaping
    ) -> "_switch._PortConfig":
        opened = self._sockets[number]
        seed = f"{config.seed} {config.device_id} {number}"
        return (
            number,
            opened.socket.fileno(),
            max_frame,
            _link_config(ingress, "ingress", seed),
            _link_config(egress, "egress", seed),
            opened.can_segment,
            opened.edge_header,
            opened.ring,
            opened.slot_bytes,
            opened.is_capped,
            opened.peer_fd,
            opened.is_gateway,
        )


def _link_config(shaping: Shaping, direction: str, seed: str) -> "_switch._LinkConfig":
    return (
        shaping.rate or 0,
        shaping.loss,
        shaping.duplicate,
        shaping.reorder,
        round(shaping.delay * 1e9),
        round(shaping.reorder_delay * 1e9),
        int.from_bytes(hashlib.sha256(f"{seed} {direction}".encode()).digest()[:8]),
        shaping.queue or _DEFAULT_QUEUE[direction],
    )
