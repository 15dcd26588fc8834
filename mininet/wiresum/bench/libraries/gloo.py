"""PyTorch's Gloo, called on the process group itself to spare it `torch.distributed`'s checks."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed

from wiresum._tensors import Array
from wiresum.bench.libraries import Call, Library, Place, averaged

_distributed: Any = torch.distributed
_OPERATORS = {"sum": "SUM", "avg": "SUM", "min": "MIN", "max": "MAX", "prod": "PRODUCT"}


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._size = place.size
        store = _distributed.FileStore(str(place.directory / "store"), place.size)
        timeout = timedelta(seconds=place.timeout)
        self._group = _distributed.ProcessGroupGloo(store, place.rank, place.size, timeout)

    def allreduce(self, tensor: Array, op: str) -> Call:
        tensors = [_shared(tensor)]
        options = _distributed.AllreduceOptions()
        options.reduceOp = getattr(_distributed.ReduceOp, _OPERATORS[op])

        def call() -> None:
            self._group.allreduce(tensors, options).wait()

        return averaged(call, tensor, self._size) if op == "avg" else call

    def barrier(self) -> None:
        self._group.barrier().wait()

    def close(self) -> None:
        del self._group


def _shared(array: Array) -> torch.Tensor:
    """By way of bytes, since torch does not know NumPy's bfloat16."""
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.view("uint8")).view(dtype)
