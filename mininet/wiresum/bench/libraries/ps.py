"""A plain parameter server over TCP. Rank 0 reduces, and returns pieces while others arrive."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from wiresum import DeadlineError, PeerError
from wiresum._tensors import Array
from wiresum.bench.libraries import Call, Library, Place, averaged
from wiresum.bench.values import UFUNCS

_PORT = 30548  # In a namespace of the benchmark's own, where no port is taken.
_PIECE_BYTES = 1 << 15


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._place = place
        self._sender = ThreadPoolExecutor(max_workers=1)
        self._sockets = _accept(place) if place.rank == 0 else [_connect(place)]
        for connection in self._sockets:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.settimeout(place.timeout)

    def allreduce(self, tensor: Array, op: str) -> Call:
        call = partial(self._push, tensor) if self._place.rank else partial(self._serve, tensor, op)
        return averaged(call, tensor, self._place.size) if op == "avg" else call

    def barrier(self) -> None:
        self.allreduce(np.zeros(1, np.uint8), "sum")()

    def close(self) -> None:
        self._sender.shutdown()
        for connection in self._sockets:
            connection.close()

    def _serve(self, tensor: Array, op: str) -> None:
        step = _PIECE_BYTES // tensor.itemsize
        arrived = np.empty_like(tensor[:step])
        for start in range(0, tensor.size, step):
            piece = tensor[start : start + step]
            for connection in self._sockets:
                _receive(connection, arrived[: piece.size])
                UFUNCS[op](piece, arrived[: piece.size], out=piece)
            for connection in self._sockets:
                _send(connection, piece)

    def _push(self, tensor: Array) -> None:
        """A piece's result comes only after the piece has left, so one buffer serves both."""
        (server,) = self._sockets
        if tensor.nbytes <= _PIECE_BYTES:
            _send(server, tensor)
            _receive(server, tensor)
        else:
            sending = self._sender.submit(_send, server, tensor)
            _receive(server, tensor)
            sending.result()


def _accept(place: Place) -> list[socket.socket]:
    with socket.create_server((place.first_address, _PORT), backlog=place.size) as listener:
        listener.settimeout(place.timeout)
        return [listener.accept()[0] for _ in range(place.size - 1)]


def _connect(place: Place) -> socket.socket:
    deadline = time.monotonic() + place.timeout
    while time.monotonic() < deadline:
        try:
            return socket.create_connection((place.first_address, _PORT), place.timeout)
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise DeadlineError(f"the parameter server did not listen within {place.timeout:g} s")


def _send(connection: socket.socket, array: Array) -> None:
    """Not `sendall`, whose timeout bounds the whole transfer."""
    rest = array.view(np.uint8).data
    while rest:
        rest = rest[connection.send(rest) :]


def _receive(connection: socket.socket, array: Array) -> None:
    rest = array.view(np.uint8).data
    while rest:
        if not (count := connection.recv_into(rest)):
            raise PeerError("the parameter server's connection closed")
        rest = rest[count:]
