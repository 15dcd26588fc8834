"""Ranks with real memberships but no engine, which speak to a server datagram by datagram.

The tunnels' format is written here from its description, and shares no code with the product.
"""

import contextlib
import os
import socket
import struct
import uuid

from support.packets import Chunk
from support.polling import eventually
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import open_channel
from wiresum.rpc.controller_pb2_grpc import ControllerStub
from wiresum.rpc.limits import PROTOCOL

DATA, PING, PONG = 1, 2, 3
FIRST_SERVER = 4096
TIMEOUT = 30
_WORD = 2**64 - 1


def siphash(key, message):
    """SipHash-2-4, of whole words."""
    low, high = struct.unpack("<2Q", key)
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [half ^ each for half, each in zip((low, high, low, high), constants, strict=True)]

    def rounds(count):
        for a, b, bits, turn in [
            (0, 1, 13, 32),
            (2, 3, 16, 0),
            (0, 3, 21, 0),
            (2, 1, 17, 32),
        ] * count:
            v[a] = (v[a] + v[b]) & _WORD
            v[b] = (v[b] << bits | v[b] >> 64 - bits) & _WORD ^ v[a]
            v[a] = (v[a] << turn | v[a] >> 64 - turn) & _WORD

    for word in (*struct.unpack(f"<{len(message) // 8}Q", message), len(message) << 56):
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 0xFF
    rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def signed(key, job, epoch, sender, receiver, counter, kind, body, detail=0):
    head = struct.pack("!HHIQ", kind << 14 | detail, job, epoch, sender << 48 | counter)
    tag = siphash(key, head + struct.pack("!II", receiver, 24 + len(body)))
    return head + tag.to_bytes(8) + body


def record_of(chunk):
    """A packet without its job and epoch, or the zeros with which its set of ranks begins."""
    packet = bytes(chunk.layer())
    ranks = packet[24:56].lstrip(b"\0")
    sizes = len(chunk.data) // 4 << 6 | len(ranks)
    return packet[:2] + sizes.to_bytes(2) + packet[8:24] + ranks + packet[56:]


def udp_socket(ip):
    bound = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM)
    bound.bind((ip, 0))
    bound.settimeout(TIMEOUT)
    return bound


def waiting_at(receiver):
    """The datagrams that have come by now."""
    found = []
    receiver.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            found.append(receiver.recv(1 << 16))
    receiver.settimeout(TIMEOUT)
    return found


class TunnelEnd:
    """One rank's tunnel to the job's one server."""

    def __init__(self, stub, rank, udp, **terms):
        self.rank, self.socket = rank, udp
        self._stub, self._secret = stub, os.urandom(16)
        self._counter, self._stream = 0, b""
        ip, port = udp.getsockname()[:2]
        peer = pb.Peer(host=f"end{rank}", ip=ip, udp_port=port)
        request = pb.JoinRequest(
            rank=rank, udp_port=port, peer=peer, key=self._secret, protocol=PROTOCOL, **terms
        )
        self._updates = stub.Join(request, timeout=10 * TIMEOUT)

    def await_server(self, *, with_site):
        for update in self._updates:
            if update.HasField("admission"):
                self.job, self.epoch = update.admission.job_id, update.admission.epoch
                self.lease = pb.Lease(epoch=self.epoch, rank=self.rank, key=self._secret)
            for server in update.routes.servers:
                if server.HasField("site") or not with_site:
                    self.server = server
                    return

    def report(self, size):
        others = {rank: 1e-4 for rank in range(size) if rank != self.rank}
        report = pb.PathReport(lease=self.lease, ranks=others, servers={self.server.number: 1e-4})
        self._stub.ReportPaths(report, timeout=TIMEOUT)

    def leave(self):
        self._stub.Leave(self.lease, timeout=TIMEOUT)

    def datagram(self, kind, body, detail=0, **changes):
        self._counter += 1
        fields = {"key": self.server.key, "job": self.job, "epoch": self.epoch}
        fields |= {"sender": self.rank, "receiver": FIRST_SERVER + self.server.number}
        fields |= {"counter": self._counter, "kind": kind, "body": body, "detail": detail}
        return signed(**fields | changes)

    def send(self, datagram, by=None):
        (by or self.socket).sendto(datagram, (self.server.peer.ip, self.server.peer.udp_port))

    def contribution(self, sequence, data, **changes):
        fields = {"job": self.job, "epoch": self.epoch, "source": self.rank, "target": 0}
        return Chunk(**fields | changes, sequence=sequence, ranks=1 << self.rank, data=data)

    def contribute(self, chunk):
        self.send(self.datagram(DATA, record_of(chunk)))

    def is_answered(self):
        self.send(self.datagram(PING, bytes(8)))
        return any(each[0] >> 6 == PONG for each in waiting_at(self.socket))

    def settle(self):
        """Returns what the server sent before it had taken all that this socket has sent."""
        mark, before = os.urandom(8), []
        self.send(self.datagram(PING, mark))
        while (datagram := self._receive())[24:] != mark:
            before.append(datagram)
        return before

    def receive(self):
        """The next packet. Pings for the path's MTU are left unanswered."""
        while len(self._stream) < 4 or len(self._stream) < self._record_bytes():
            if (datagram := self._receive())[0] >> 6 == DATA:
                self._stream += datagram[24:]
        record, self._stream = (
            self._stream[: self._record_bytes()],
            self._stream[self._record_bytes() :],
        )
        checks = 20 + (record[3] & 63)
        name = struct.pack("!HI", self.job, self.epoch)
        packet = record[:2] + name + record[4:20] + record[20:checks].rjust(32, b"\0")
        return Chunk.of_packet(packet + record[checks:])

    def _record_bytes(self):
        sizes = int.from_bytes(self._stream[2:4])
        return 28 + (sizes & 63) + 4 * (sizes >> 6)

    def _receive(self):
        datagram = self.socket.recv(1 << 16)
        label, origin = struct.unpack_from("!H6xQ", datagram)
        node, counter = FIRST_SERVER + self.server.number, origin & 2**48 - 1
        parts = (node, self.rank, counter, label >> 14, datagram[24:], label & 2**14 - 1)
        assert datagram == signed(self.server.key, self.job, self.epoch, *parts)
        return datagram


@contextlib.contextmanager
def tunnel_ends(controller, size, ip="127.0.0.1", **terms):
    """The ranks of a new job, once the server is programmed for it."""
    with contextlib.ExitStack() as stack:
        stub = ControllerStub(stack.enter_context(open_channel(controller)))
        terms = {"job": f"ends-{uuid.uuid4().hex[:8]}", "size": size} | terms
        ends = [
            TunnelEnd(stub, r, stack.enter_context(udp_socket(ip)), **terms) for r in range(size)
        ]
        for end in ends:
            end.await_server(with_site=False)
            eventually(end.is_answered, TIMEOUT)
            end.report(size)
        for end in ends:
            end.await_server(with_site=True)
            end.settle()
        yield ends
