"""PyTorch's reductions, with those that Gloo or NCCL has and the engine lacks."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.distributed import ReduceOp

from wiresum._communicator import Communicator
from wiresum._errors import InputError
from wiresum._work import Work

_OPERATORS = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "avg",
    "MIN": "min",
    "MAX": "max",
    "PRODUCT": "prod",
}
_BITWISE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Reducer:
    """Starts the reductions of one call. Once `works` have ended, `finish` completes them.

    A bitwise operator gathers the ranks' values, and `finish` folds them.
    """

    def __init__(self, comm: Communicator, options: Any) -> None:
        """`options` holds the operator, or is the operator, or is None for a sum."""
        self.works: list[Work[Any]] = []
        self._comm = comm
        op: Any = getattr(options, "reduceOp", ReduceOp.SUM if options is None else options)
        self._name = str(getattr(op, "op", op).name)
        if self._name not in _OPERATORS | _BITWISE:
            raise InputError(f"the wiresum backend has no ReduceOp.{self._name}")
        self._op = _OPERATORS.get(self._name)
        self._factor: Any = getattr(op, "factor", None) if self._name == "PREMUL_SUM" else 1
        if self._factor is None:
            raise InputError("ReduceOp.PREMUL_SUM needs its factor")
        self._gathered: list[tuple[torch.Tensor, torch.Tensor]] = []

    def allreduce(self, tensors: Iterable[torch.Tensor]) -> None:
        by_type = defaultdict(list)
        for tensor in tensors:
            self._check(tensor)
            by_type[tensor.dtype].append(tensor)
        for alike in by_type.values():
            if len(alike) == 1 and alike[0].is_sparse:
                self._sum_sparse(alike[0])
            elif self._op:
                scaled = [self._scaled(tensor, in_place=True) for tensor in alike]
                self.works.append(self._comm.iallreduce(scaled, self._op))
            else:
                self.works += [self._comm.iallgather(each, self._room(each)) for each in alike]

    def reduce(self, tensor: torch.Tensor, root: int) -> None:
        self._check(tensor)
        is_root = self._comm.rank == root
        if self._op:
            work = self._comm.ireduce(self._scaled(tensor, in_place=is_root), root, self._op)
        else:
            work = self._comm.igather(tensor, self._room(tensor) if is_root else None, root)
        self.works.append(work)

    def reduce_scatter(self, whole: torch.Tensor | list[torch.Tensor], out: torch.Tensor) -> None:
        self._check(out)
        if not self._op:
            self.works.append(self._comm.ialltoall(whole, self._room(out)))
            return
        scaled = list(map(self._scaled, whole)) if isinstance(whole, list) else self._scaled(whole)
        self.works.append(self._comm.ireduce_scatter(scaled, out, self._op))

    def finish(self) -> None:
        for tensor, stacked in self._gathered:
            tensor.data.copy_(functools.reduce(_BITWISE[self._name], stacked))

    def _check(self, tensor: torch.Tensor) -> None:
        is_float = tensor.is_floating_point() or tensor.is_complex()
        if self._name in (_BITWISE if is_float else ["PREMUL_SUM"]):
            raise InputError(f"ReduceOp.{self._name} is not defined for {tensor.dtype}")

    def _scaled(self, tensor: torch.Tensor, in_place: bool = False) -> torch.Tensor:
        if self._name != "PREMUL_SUM":
            return tensor
        factor = float(self._factor)
        return tensor.data.mul_(factor) if in_place else tensor.data * factor

    def _room(self, result: torch.Tensor) -> torch.Tensor:
        stacked = result.new_empty((self._comm.size, *result.shape))
        self._gathered.append((result, stacked))
        return stacked

    def _sum_sparse(self, tensor: torch.Tensor) -> None:
        """Gathers every rank's entries. It blocks, since it must first learn how many there are."""
        if self._name != "SUM":
            raise InputError(f"sparse tensors have only ReduceOp.SUM, not ReduceOp.{self._name}")
        comm, own = self._comm, tensor.detach().coalesce()
        indices, values = own.indices().T.contiguous(), own.values()
        counts = comm.allgather(np.array([len(values)]), np.empty(comm.size, np.int64)).tolist()

        def gathered(rows: torch.Tensor) -> torch.Tensor:
            whole = rows.new_empty((sum(counts), *rows.shape[1:]))
            comm.allgather(rows, list(whole.split(counts)))
            return whole

        total = torch.sparse_coo_tensor(
            gathered(indices).T, gathered(values), tensor.shape, check_invariants=True
        )
        with torch.no_grad():
            tensor.copy_(total.coalesce())
