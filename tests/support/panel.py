"""The patch-panel program, and embedded switches that run it."""

import contextlib
import socket
from pathlib import Path

from support.p4client import TIMEOUT, Client
from wiresum.softswitch.config import SwitchConfig, Tunnel
from wiresum.softswitch.launch import SwitchProcess, bind_udp

SOURCE = Path(__file__).parents[1] / "switch/panel/panel.p4"
JSON = SOURCE.with_suffix(".json").read_text()
P4INFO = SOURCE.with_suffix(".p4info.txtpb").read_text()


class Panel(Client):
    def __init__(self, process):
        self.process = process
        super().__init__(process.wait_ready()["panel"])
        self.receive()
        self.load(JSON, P4INFO)

    def wire(self, source, target):
        self.insert("wiring", {"port": source}, "forward", {"port": target})

    def counts(self, port, direction):
        return self.process.counts()["panel"]["ports"][str(port)][direction]


@contextlib.contextmanager
def start_panel(ports, prefix=(), **options):
    config = SwitchConfig(name="panel", ports=tuple(ports), **{"address": "127.0.0.1:0", **options})
    with SwitchProcess([config], prefix=prefix) as process:
        with contextlib.closing(Panel(process)) as panel:
            yield panel
        process.stop(TIMEOUT)
        assert process.process.returncode == 0


def peer_of(inner):
    """A socket that talks to a port's own."""
    peer = bind_udp()
    peer.connect(inner.getsockname())
    peer.settimeout(TIMEOUT)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    return peer


def open_tunnel(stack):
    """A tunnel and the socket at its far end, both closed with `stack`."""
    inner = stack.enter_context(bind_udp())
    peer = stack.enter_context(peer_of(inner))
    return Tunnel(fd=inner.fileno(), peer_port=peer.getsockname()[1]), peer


def frame(number=0, length=64, ether_type=0x88B5):
    return (bytes(12) + ether_type.to_bytes(2)).ljust(length - 4, b"\0") + number.to_bytes(4)


def number_of(received):
    return int.from_bytes(received[-4:])
