"""PyTorch's reductions, with those that Gloo or NCCL has and the engine lacks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from wiresum._calls.work import Work
from wiresum._communicator import Communicator
from wiresum._errors import InputError
from wiresum.torch._sparse import SparseSum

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
_FOLDS: dict[str, Any] = _BITWISE | {
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "PRODUCT": torch.mul,
    "SUM": torch.add,
    "PREMUL_SUM": torch.add,
    "AVG": torch.add,
}


class Reducer:
    """Starts the reductions of one call. Once `works` have ended, `finish` completes them.

    A bitwise operator gathers the ranks' values, and `finish` folds them.
    """

    def __init__(self, comm: Communicator, op: Any) -> None:
        self.works: list[Work[Any]] = []
        self._comm = comm
        self._name = str(getattr(op, "op", op).name)
        if self._name not in _OPERATORS | _BITWISE:
            raise InputError(f"the wiresum backend has no ReduceOp.{self._name}")
        self._op = _OPERATORS.get(self._name)
        self._factor: Any = _factor(op) if self._name == "PREMUL_SUM" else 1
        if self._factor is None:
            raise InputError("ReduceOp.PREMUL_SUM needs its factor")
        self._gathered: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._sparse: list[SparseSum] = []

    def allreduce(self, tensor: torch.Tensor, others: Sequence[torch.Tensor] = ()) -> None:
        """`others` are further contributions of this rank, and get the result too."""
        self.check(tensor)
        if tensor.is_sparse:
            self._sum_sparse([tensor, *others])
            return
        for other in others:
            tensor.data.copy_(_FOLDS[self._name](tensor.data, other.data))
            self._copies.append((other, tensor))
        if self._op:
            self.works.append(self._comm.iallreduce(self._scaled(tensor, in_place=True), self._op))
        else:
            self.works.append(self._comm.iallgather(tensor, self._room(tensor)))

    def reduce(self, tensor: torch.Tensor, root: int) -> None:
        self.check(tensor)
        is_root = self._comm.rank == root
        if self._op:
            work = self._comm.ireduce(self._scaled(tensor, in_place=is_root), root, self._op)
        else:
            work = self._comm.igather(tensor, self._room(tensor) if is_root else None, root)
        self.works.append(work)

    def reduce_scatter(self, whole: torch.Tensor | list[torch.Tensor], out: torch.Tensor) -> None:
        self.check(out)
        if not self._op:
            self.works.append(self._comm.ialltoall(whole, self._room(out)))
            return
        scaled = list(map(self._scaled, whole)) if isinstance(whole, list) else self._scaled(whole)
        self.works.append(self._comm.ireduce_scatter(scaled, out, self._op))

    @property
    def finish(self) -> Callable[[], None] | None:
        """None if nothing is left to do, so that the call need not keep this object."""
        return self._fold_and_copy if self._gathered or self._copies or self._sparse else None

    def _fold_and_copy(self) -> None:
        for tensor, stacked in self._gathered:
            tensor.data.copy_(functools.reduce(_BITWISE[self._name], stacked))
        for other, tensor in self._copies:
            other.data.copy_(tensor)
        for total in self._sparse:
            total.finish()

    def check(self, tensor: torch.Tensor) -> None:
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

    def _sum_sparse(self, tensors: Sequence[torch.Tensor]) -> None:
        if self._name != "SUM":
            raise InputError(f"sparse tensors have only ReduceOp.SUM, not ReduceOp.{self._name}")
        total = SparseSum(self._comm, tensors)
        self.works.append(total.start())
        self._sparse.append(total)


def _factor(op: Any) -> Any:
    """Every release pickles the factor, and only later ones have an attribute for it."""
    return None if isinstance(op, torch.distributed.ReduceOp.RedOpType) else op.__getstate__()[1]
