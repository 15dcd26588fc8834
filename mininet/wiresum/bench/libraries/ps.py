"""A plain parameter server over TCP. Rank 0 reduces, and returns pieces while others arrive."""

import socket
import time
from functools import partial

import numpy as np

from wiresum import DeadlineError, PeerError
from wiresum.bench.libraries import Call, Library, Place
from wiresum.bench.values import UFUNCS
from wiresum.common.elements import Array

_PORT = 30548  # In a namespace of the benchmark's own, where no port is taken.
_PIECE_BYTES = 1 << 15
# Keeps the workers in step. Otherwise the fastest fills the server's link and the sums wait.
_PIECES_IN_FLIGHT = 3


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._place = place
        self._sockets = _accept(place) if place.rank == 0 else [_connect(place)]
        for connection in self._sockets:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.settimeout(place.timeout)

    def allreduce(self, tensor: Array, op: str) -> Call:
        call = partial(self._push, tensor) if self._place.rank else partial(self._serve, tensor, op)
        return self._averaging(call, tensor, op)

    def barrier(self) -> None:
        self.allreduce(np.zeros(1, np.uint8), "sum")()

    def close(self) -> None:
        for connection in self._sockets:
            connection.close()

    def _serve(self, tensor: Array, op: str) -> None:
        for piece in _pieces(tensor):
            arrived = np.empty_like(piece)
            for connection in self._sockets:
                _receive(connection, arrived)
                UFUNCS[op](piece, arrived, out=piece)
            for connection in self._sockets:
                _send(connection, piece)

    def _push(self, tensor: Array) -> None:
        (server,) = self._sockets
        pieces = _pieces(tensor)
        for step in range(len(pieces) + _PIECES_IN_FLIGHT):
            if step >= _PIECES_IN_FLIGHT:
                _receive(server, pieces[step - _PIECES_IN_FLIGHT])
            if step < len(pieces):
                _send(server, pieces[step])


def _pieces(tensor: Array) -> list[Array]:
    step = _PIECE_BYTES // tensor.itemsize
    return [tensor[start : start + step] for start in range(0, tensor.size, step)]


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
