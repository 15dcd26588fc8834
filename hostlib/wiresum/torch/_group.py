"""A group in place of PyTorch's own, for releases whose groups hide most of a Python `Work`.

They pass on its `wait` and its future, but not `is_completed`, `result` or the sender. So this
hands each call to one of PyTorch's own groups, which parses and dispatches it as it does for
Gloo, and then returns the whole work.
"""

# PyTorch's stubs describe a class that cannot be extended.
# mypy: disable-error-code="call-arg, override"

from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

from wiresum._torch_backend import NAME, devices
from wiresum.torch import _kernels
from wiresum.torch._backend import Backend, Plugin
from wiresum.torch._collectives import TITLES, Collectives
from wiresum.torch._work import Pending, TorchWork, uncompiled

_HAS_PYTHON_BACKENDS = torch.__version__ >= (2, 14)  # type: ignore[operator]
_OTHER_NAMES = (
    "_allgather_base",
    "allgather_into_tensor_coalesced",
    "_reduce_scatter_base",
    "reduce_scatter_tensor_coalesced",
    "alltoall_base",
    "gather_into_tensor",
)
_WORKS_KEPT = 1024
_MOST_BYTES_KEPT = 64


class Group(Plugin, dist.ProcessGroup):
    def __init__(self, collectives: Collectives, store: c10d.Store, name: Any) -> None:
        rank, size = collectives.comm.rank, collectives.comm.size
        dist.ProcessGroup.__init__(self, rank, size)  # PyTorch gives a subclass no store.
        Plugin.__init__(self, collectives)
        self.__inner = dist.ProcessGroup(store, rank, size)
        self.__dropped: deque[TorchWork] = deque(maxlen=_WORKS_KEPT)
        self.__splits = 0
        backend = (Backend if _HAS_PYTHON_BACKENDS else _kernels.placeholder)(collectives)
        for group in (self, self.__inner):
            group._set_default_backend(self.BackendType.CUSTOM)
            group._set_group_name(name)
        for kind in devices():
            self._register_backend(torch.device(kind), self.BackendType.CUSTOM, backend)
        self.__unregistered: Any = backend

    def wiresum_start(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        if self.__unregistered:
            self.__register_inside()
        latest = self.wiresum_collectives().latest
        latest.call = None
        _kernels.caller.op = _operator([*arguments, *keywords.values()])
        try:
            work = getattr(self.__inner, method)(*arguments, **keywords)
        finally:
            _kernels.caller.op = None
        call = latest.call and latest.call()
        # With fake tensors, PyTorch answers without asking the backend.
        if not call:
            return work
        # A message that was kept would keep its tensor, since nothing else comes to finish it.
        return TorchWork(call) if call.number is None else _BareWork(call, self.__dropped)

    def __register_inside(self) -> None:
        """Leaves out a device that was meant for another backend. PyTorch tells us that late."""
        config = distributed_c10d._world.pg_backend_config.get(self, "").split(",")
        others = {each.partition(":")[0] for each in config if not each.endswith(NAME)}
        if backend := self.__unregistered:
            for kind in set(devices()) - others | {"cpu"}:
                self.__inner._register_backend(torch.device(kind), self.BackendType.CUSTOM, backend)
        self.__unregistered = None

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self.wiresum_collectives().monitored_barrier(timeout, wait_all_ranks)

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "Group | None":
        self.__splits += 1
        name = group_name or f"{self.group_name}:split:{self.__splits}:{list(ranks)}"
        parent = self.wiresum_collectives()
        collectives = parent.split(ranks, timeout or parent.timeout)
        if collectives is None:
            return None
        group = Group(collectives, c10d.PrefixStore(f"{name}/", self.get_group_store()), name)
        group._set_group_desc(group_desc or f"{self.group_desc}:split:{self.__splits}")
        return group

    def get_group_store(self) -> c10d.Store:
        return self.__inner.get_group_store()

    def _get_backend(self, device: torch.device) -> Any:
        backend = super()._get_backend(device)
        return backend if _HAS_PYTHON_BACKENDS else _AsBackend(self)


def _starter(method: str) -> Callable[..., Any]:
    @uncompiled
    def start(self: Group, *arguments: Any, **keywords: Any) -> Any:
        return self.wiresum_start(method, *arguments, **keywords)

    return start


for _method in (*TITLES, *_OTHER_NAMES):
    if hasattr(dist.ProcessGroup, _method):
        setattr(Group, _method, _starter(_method))


def _operator(arguments: Sequence[Any]) -> Any:
    for argument in arguments:
        if isinstance(op := getattr(argument, "reduceOp", argument), dist.ReduceOp):
            return op
    return dist.ReduceOp.SUM


class _BareWork(TorchWork):
    """A work that no C++ wrapper keeps alive.

    DDP's `join` gives one to C++ and drops it, and a later wait would then never end. So one that
    is dropped before anybody has waited stays for a while, though without its large outputs.
    """

    def __init__(self, pending: Pending, dropped: deque[TorchWork]) -> None:
        super().__init__(pending)
        self.__call = pending
        self.__dropped = dropped

    def __del__(self) -> None:
        call = self.__call
        if not call.is_claimed:
            call.outputs = [tensor.data for tensor in call.outputs if _is_small(tensor)]
            self.__dropped.append(self)


def _is_small(tensor: torch.Tensor) -> bool:
    return not tensor.is_sparse and tensor.untyped_storage().nbytes() <= _MOST_BYTES_KEPT


class _AsBackend:
    """The group, for code that asks for its backend where that is only a placeholder."""

    supports_splitting = supports_coalescing = supports_time_estimate = False
    supports_shrinking = True

    def __init__(self, group: Group) -> None:
        self._group = group

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`_set_pg_timeout` passes over any backend that is not Gloo or NCCL."""
        return getattr(c10d, "ProcessGroupGloo", _AsBackend)

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options(NAME, self._group.wiresum_collectives().timeout)

    def shrink(self, excluded: Sequence[int], flags: int = 0, options: object = None) -> Any:
        return _kernels.placeholder(self._group.wiresum_collectives().shrink(excluded, flags))

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)
