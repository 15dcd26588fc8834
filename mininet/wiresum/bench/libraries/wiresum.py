"""Our own library, through its public interface."""

from collections.abc import Mapping
from functools import partial

from wiresum import init
from wiresum._tensors import Array
from wiresum.bench.libraries import Call, Library, Place


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._comm = init(rank=place.rank, size=place.size, job="bench", timeout=place.timeout)

    def counters(self) -> Mapping[str, int]:
        return dict(self._comm.stats())

    def allreduce(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.allreduce, tensor, op)

    def barrier(self) -> None:
        self._comm.barrier()

    def close(self) -> None:
        self._comm.close()
