"""PyTorch's operators, and the reductions that Gloo has and the engine lacks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.distributed import ReduceOp

from wiresum._communicator import Communicator
from wiresum._errors import InputError

Fold = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_OPERATORS = {"SUM": "sum", "AVG": "avg", "MIN": "min", "MAX": "max", "PRODUCT": "prod"}
_BITWISE: dict[str, Fold] = {
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def operator(options: Any) -> str:
    name = _name(options)
    if name not in _OPERATORS:
        raise InputError(f"the wiresum backend has no ReduceOp.{name} for this collective")
    return _OPERATORS[name]


def bitwise_fold(options: Any, tensor: torch.Tensor) -> Callable[[torch.Tensor], None] | None:
    """For a bitwise operator, what turns the stacked tensors of all ranks into `tensor`."""
    fold = _BITWISE.get(_name(options))
    if fold is None:
        return None
    if tensor.is_floating_point() or tensor.is_complex():
        raise InputError(f"ReduceOp.{_name(options)} is not defined for {tensor.dtype}")

    def finish(stacked: torch.Tensor) -> None:
        tensor.data.copy_(functools.reduce(fold, stacked))

    return finish


def sum_sparse(comm: Communicator, tensor: torch.Tensor, options: Any) -> None:
    """Gathers every rank's entries. It blocks, since it must first learn how many there are."""
    if operator(options) != "sum":
        raise InputError(f"sparse tensors have only ReduceOp.SUM, not ReduceOp.{_name(options)}")
    own = tensor.detach().coalesce()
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


def _name(options: Any) -> str:
    """`options` holds the operator, or is the operator, or is None for a sum."""
    op = getattr(options, "reduceOp", ReduceOp.SUM if options is None else options)
    return str(getattr(op, "op", op).name)
