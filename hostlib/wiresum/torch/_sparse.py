"""Sums sparse tensors: each rank gathers all the ranks' entries, and adds them itself."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from wiresum._calls import movements
from wiresum._calls.steps import Call
from wiresum._calls.tensors import Tensor
from wiresum._calls.work import Work
from wiresum._communicator import Communicator
from wiresum.torch._work import await_writes


class SparseSum:
    """One collective of three allgathers: the numbers of entries, the indices and the values.

    The first gives the lengths of the others, so each is the `sequel` of the one before.
    """

    def __init__(self, comm: Communicator, tensors: Sequence[torch.Tensor]) -> None:
        self._comm = comm
        self._tensors = tensors
        own = reduce(torch.add, tensors).detach().coalesce()
        self._indices = own.indices().T.contiguous()
        # They may be a dense tensor's memory, which a later call is free to write.
        self._values = own.values().clone(memory_format=torch.contiguous_format)
        self._counts = np.empty(comm.size, np.int64)
        self._gathered: list[torch.Tensor] = []
        Tensor(self._values, writes=False, any_type=True)  # Refuses it before anything is sent.
        await_writes([self._values])  # Another thread reads them, on another stream.

    def start(self) -> Work[Any]:
        counting = self._allgather(np.array([len(self._values)]), self._counts)
        return self._comm._start(counting._replace(sequel=self._gather_indices))

    def finish(self) -> None:
        """Call it once the work has ended well."""
        indices, values = self._gathered
        total = torch.sparse_coo_tensor(
            indices.T, values, self._tensors[0].shape, check_invariants=True
        ).coalesce()
        for tensor in self._tensors:
            # The copy makes new indices and values, which must be as writable as the old ones.
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.copy_(total)

    def _gather_indices(self) -> Call[Any]:
        return self._gather_rows(self._indices)._replace(sequel=self._gather_values)

    def _gather_values(self) -> Call[Any]:
        return self._gather_rows(self._values)

    def _gather_rows(self, rows: torch.Tensor) -> Call[Any]:
        counts = self._counts.tolist()
        self._gathered.append(whole := rows.new_empty((sum(counts), *rows.shape[1:])))
        return self._allgather(rows, list(whole.split(counts)))

    def _allgather(self, own: Any, out: Any) -> Call[Any]:
        return movements.allgather(self._comm.rank, self._comm.size, own, out)
