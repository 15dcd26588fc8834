"""Our own library, through its public interface."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from wiresum import init
from wiresum.bench.libraries import Call, Library, Place
from wiresum.common.elements import Array


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._place = place
        self._comm = init(rank=place.rank, size=place.size, job="bench", timeout=place.timeout)

    def counters(self) -> Mapping[str, int]:
        return dict(self._comm.stats())

    def allreduce(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.allreduce, tensor, op)

    def reduce(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.reduce, tensor, 0, op)

    def reduce_scatter(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.reduce_scatter, tensor, self._place.own(tensor), op)

    def broadcast(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.broadcast, tensor)

    def allgather(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.allgather, self._place.own(tensor), tensor)

    def alltoall(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.alltoall, *np.split(tensor, 2))

    def gather(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.gather, self._place.own(tensor), tensor)

    def scatter(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.scatter, tensor, self._place.own(tensor))

    def sendrecv(self, tensor: Array, op: str) -> Call:
        sent, room = np.split(tensor, 2)

        def call() -> None:
            receive = self._comm.irecv(room, self._place.neighbour(-1))
            self._comm.send(sent, self._place.neighbour(1))
            receive.wait()

        return call

    def barrier(self) -> None:
        self._comm.barrier()

    def close(self) -> None:
        self._comm.close()
