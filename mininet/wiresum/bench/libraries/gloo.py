"""PyTorch's Gloo, called on the process group itself to spare it `torch.distributed`'s checks."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed

from wiresum.bench.libraries import Call, Library, Place
from wiresum.common.elements import Array

_distributed: Any = torch.distributed
_OPERATORS = {"sum": "SUM", "avg": "SUM", "min": "MIN", "max": "MAX", "prod": "PRODUCT"}


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._place = place
        store = _distributed.FileStore(str(place.directory / "store"), place.size)
        timeout = timedelta(seconds=place.timeout)
        self._group = _distributed.ProcessGroupGloo(store, place.rank, place.size, timeout)

    def allreduce(self, tensor: Array, op: str) -> Call:
        options = _distributed.AllreduceOptions()
        return self._reducing("allreduce", options, op, tensor, [_shared(tensor)])

    def reduce(self, tensor: Array, op: str) -> Call:
        options = _from_rank_0(_distributed.ReduceOptions())
        return self._reducing("reduce", options, op, tensor, [_shared(tensor)])

    def reduce_scatter(self, tensor: Array, op: str) -> Call:
        own, options = self._place.own(tensor), _distributed.ReduceScatterOptions()
        return self._reducing(
            "_reduce_scatter_base", options, op, own, *map(_shared, (own, tensor))
        )

    def broadcast(self, tensor: Array, op: str) -> Call:
        options = _from_rank_0(_distributed.BroadcastOptions())
        return self._bind("broadcast", [_shared(tensor)], options)

    def allgather(self, tensor: Array, op: str) -> Call:
        return self._bind("_allgather_base", _shared(tensor), _shared(self._place.own(tensor)))

    def alltoall(self, tensor: Array, op: str) -> Call:
        sent, room = _shared(tensor).chunk(2)
        return self._bind("alltoall_base", room, sent, [], [], _distributed.AllToAllOptions())

    def gather(self, tensor: Array, op: str) -> Call:
        own, options = _shared(self._place.own(tensor)), _from_rank_0(_distributed.GatherOptions())
        return self._bind("gather", self._parts_at_root(tensor), [own], options)

    def scatter(self, tensor: Array, op: str) -> Call:
        own, options = _shared(self._place.own(tensor)), _from_rank_0(_distributed.ScatterOptions())
        return self._bind("scatter", [own], self._parts_at_root(tensor), options)

    def sendrecv(self, tensor: Array, op: str) -> Call:
        sent, room = _shared(tensor).chunk(2)

        def call() -> None:
            receive = self._group.recv([room], self._place.neighbour(-1), 0)
            self._group.send([sent], self._place.neighbour(1), 0).wait()
            receive.wait()

        return call

    def barrier(self) -> None:
        self._group.barrier().wait()

    def close(self) -> None:
        del self._group

    def _bind(self, method: str, *arguments: object) -> Call:
        start = getattr(self._group, method)
        return lambda: start(*arguments).wait()

    def _reducing(
        self, method: str, options: Any, op: str, result: Array, *tensors: object
    ) -> Call:
        options.reduceOp = getattr(_distributed.ReduceOp, _OPERATORS[op])
        return self._averaging(self._bind(method, *tensors, options), result, op)

    def _parts_at_root(self, tensor: Array) -> list[list[torch.Tensor]]:
        return [] if self._place.rank else [list(_shared(tensor).chunk(self._place.size))]


def _from_rank_0(options: Any) -> Any:
    options.rootRank = 0
    return options


def _shared(array: Array) -> torch.Tensor:
    """By way of bytes, since torch does not know NumPy's bfloat16."""
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.view("uint8")).view(dtype)
