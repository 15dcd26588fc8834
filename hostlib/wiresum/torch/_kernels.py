"""Stands in for a Python backend up to PyTorch 2.13, whose groups can hold only C++ ones.

Every collective of a group is an operator in PyTorch's dispatcher, whose kernel for each device
calls the group's backend. The kernels here come just before those. They call ours for our groups,
and pass everything else on.
"""

import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup

from wiresum._errors import ClosedError, InputError
from wiresum._torch_backend import devices
from wiresum.torch._collectives import Collectives
from wiresum.torch._errors import backend_error
from wiresum.torch._work import TorchWork, uncompiled

_METHODS = {
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "broadcast_": "broadcast",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "gather_": "gather",
    "scatter_": "scatter",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
    "barrier": "barrier",
}
_NOT_PASSED_ON = {"process_group", "sparse_indices", "async_op", "device_ids", "tensor"}
_IN_OPTIONS = {"reduce_op", "root_rank", "root_tensor", "timeout"}
_KEY = torch._C.DispatchKey
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)

behind: dict[object, weakref.ref[Collectives]] = {}  # Of each placeholder.
# A kernel gets its ReduceOp in a box that Python cannot open, so the caller leaves it here as `op`.
caller = threading.local()


def placeholder(collectives: Collectives) -> Any:
    """A C++ backend that marks a group as ours, and keeps its name. No collective reaches it."""
    _library()
    make = getattr(FakeProcessGroup, "_create_internal", FakeProcessGroup)
    backend = collectives.backend = make(collectives.comm.rank, collectives.comm.size)
    # PyTorch's C++ may use it for as long as its group lives, which Python cannot see.
    behind[backend] = weakref.ref(collectives)
    return backend


@cache
def _library() -> torch.library.Library:
    library = torch.library.Library("c10d", "IMPL")
    for name in _METHODS:
        library.impl(name, _kernel(name), "BackendSelect", with_keyset=True)
    return library


def _kernel(name: str) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    served = {
        getattr(_KEY, layout + torch._C._dispatch_key_for_device(kind)): torch.device(kind)
        for kind in devices()
        for layout in (("", "Sparse") if name == "allreduce_" else ("",))
    }
    names = [argument.name for argument in operator._schema.arguments]
    passed_on = [each for each in names if each not in _NOT_PASSED_ON | _IN_OPTIONS]
    returns_outputs = len(operator._schema.returns) == 2

    @uncompiled
    def kernel(keys: Any, *arguments: Any) -> Any:
        given = dict(zip(names, arguments, strict=False))  # Defaults at the end are left out.
        group = dist.ProcessGroup.unbox(given["process_group"])
        keys &= _LATER_KEYS
        device = served.get(keys.highestPriorityTypeId())
        ours = device and behind.get(dist.ProcessGroup._get_backend(group, device))
        if not ours:
            return operator.redispatch(keys, *arguments)
        if (collectives := ours()) is None:
            raise backend_error(ClosedError("the process group has been destroyed"))
        options = [] if "tag" in given else [_options(given)]
        call = collectives.start(_METHODS[name], *map(given.__getitem__, passed_on), *options)
        work = _held(TorchWork(call)).boxed()
        return (arguments[0], work) if returns_outputs else work

    return kernel


def _options(given: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(
        reduceOp=_unboxed(given["reduce_op"]) if "reduce_op" in given else None,
        rootRank=given.get("root_rank"),
        rootTensor=given.get("root_tensor"),
        timeout=timedelta(milliseconds=given.get("timeout", -1)),
    )


def _unboxed(boxed: Any) -> Any:
    if (op := getattr(caller, "op", None)) is not None:
        return op
    if not hasattr(boxed, "op"):
        raise backend_error(InputError("on this PyTorch, call the group's method to reduce"))
    return dist.ReduceOp.RedOpType(boxed.op())


class _Holder(dist.ProcessGroup):
    """PyTorch wraps what a Python group returns in a C++ work that keeps the Python one alive."""

    work: dist.Work

    def barrier(self, opts: Any = None) -> dist.Work:
        return self.work


def _held(work: dist.Work) -> Any:
    holder = _Holder(0, 1)  # type: ignore[call-arg]
    holder.work = work
    return dist.ProcessGroup.barrier(holder)
