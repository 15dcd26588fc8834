"""A process group that hands each of PyTorch's collectives to a communicator."""

# PyTorch's stubs overload every collective; its own callers use only the forms here.
# mypy: disable-error-code="override, assignment"

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch
import torch.distributed as dist

from wiresum._autoload import NAME
from wiresum._communicator import Communicator
from wiresum._errors import InputError
from wiresum._work import Work
from wiresum.torch._errors import as_backend_errors
from wiresum.torch._reductions import Reducer
from wiresum.torch._work import Tensors, TorchWork, Watchers, profiled

P = ParamSpec("P")

_CALLBACK_SECONDS = 10.0
_CPU = torch.device("cpu")


def _collective(title: str) -> Callable[[Callable[P, TorchWork]], Callable[P, TorchWork]]:
    """Gives a method PyTorch's kind of errors, and a name in its profiler."""

    def decorate(method: Callable[P, TorchWork]) -> Callable[P, TorchWork]:
        @functools.wraps(method)
        def call(*arguments: P.args, **keywords: P.kwargs) -> TorchWork:
            with as_backend_errors(), profiled(title):
                return method(*arguments, **keywords)

        return call

    return decorate


class Group(dist.ProcessGroup):
    def __init__(self, comm: Communicator, name: str) -> None:
        super().__init__(comm.rank, comm.size)  # type: ignore[call-arg]
        self.comm = comm
        self._name = name
        self._description = ""
        self._watchers = Watchers()
        self._process = os.getpid()
        atexit.register(self.abort)

    def work(
        self,
        works: Sequence[Work[Any]],
        outputs: Tensors = (),
        finish: Callable[[], None] | None = None,
    ) -> TorchWork:
        return TorchWork(works, outputs, self._watchers, finish)

    def allreduce(self, tensors: Tensors, opts: Any = None) -> TorchWork:
        with as_backend_errors():
            return self.allreduce_coalesced([_only(tensors)], opts)

    @_collective("all_reduce")
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> TorchWork:
        reducer = Reducer(self.comm, opts)
        reducer.allreduce(tensors)
        return self.work(reducer.works, tensors, reducer.finish)

    @_collective("reduce")
    def reduce(self, tensors: Tensors, opts: Any) -> TorchWork:
        tensor, reducer = _only(tensors), Reducer(self.comm, opts)
        reducer.reduce(tensor, opts.rootRank)
        return self.work(reducer.works, [tensor], reducer.finish)

    @_collective("broadcast")
    def broadcast(self, tensors: Tensors, opts: Any = None) -> TorchWork:
        tensor = _only(tensors)
        return self.work([self.comm.ibroadcast(tensor, _root(opts))], [tensor])

    @_collective("all_gather")
    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> TorchWork:
        parts = list(_only(outputs))
        return self.work([self.comm.iallgather(_only(inputs), parts)], parts)

    @_collective("all_gather")
    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> TorchWork:
        if len(outputs) != self.comm.size or any(len(row) != len(inputs) for row in outputs):
            raise InputError(f"the outputs must be {self.comm.size} lists of {len(inputs)} tensors")
        columns = map(list, zip(*outputs, strict=True))
        works = list(map(self.comm.iallgather, inputs, columns))
        return self.work(works, [tensor for row in outputs for tensor in row])

    def all_gather_single(
        self, output: torch.Tensor, input: torch.Tensor, opts: Any = None
    ) -> TorchWork:
        return self.all_gather_single_coalesced([output], [input], opts)

    @_collective("all_gather")
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> TorchWork:
        pairs = zip(inputs, outputs, strict=True)
        return self.work([self.comm.iallgather(*pair) for pair in pairs], outputs)

    @_collective("reduce_scatter")
    def reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None
    ) -> TorchWork:
        reducer = Reducer(self.comm, opts)
        reducer.reduce_scatter(list(_only(inputs)), _only(outputs))
        return self.work(reducer.works, outputs, reducer.finish)

    def reduce_scatter_single(
        self, output: torch.Tensor, input: torch.Tensor, opts: Any = None
    ) -> TorchWork:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @_collective("reduce_scatter")
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> TorchWork:
        reducer = Reducer(self.comm, opts)
        for whole, out in zip(inputs, outputs, strict=True):
            reducer.reduce_scatter(whole, out)
        return self.work(reducer.works, outputs, reducer.finish)

    @_collective("all_to_all")
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> TorchWork:
        return self.work([self.comm.ialltoall(list(inputs), list(outputs))], outputs)

    @_collective("all_to_all")
    def all_to_all_single(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_splits: Sequence[int] | None,
        input_splits: Sequence[int] | None,
        opts: Any = None,
    ) -> TorchWork:
        work = self.comm.ialltoall(
            input, output, splits=input_splits or None, out_splits=output_splits or None
        )
        return self.work([work], [output])

    @_collective("gather")
    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> TorchWork:
        parts = list(_only(outputs)) if outputs else []
        return self.work([self.comm.igather(_only(inputs), parts or None, _root(opts))], parts)

    @_collective("scatter")
    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> TorchWork:
        parts = list(_only(inputs)) if inputs else []
        return self.work([self.comm.iscatter(parts or None, _only(outputs), _root(opts))], outputs)

    @_collective("send")
    def send(self, tensors: Tensors, dest: int, tag: int = 0) -> TorchWork:
        return self.work([self.comm.isend(_only(tensors), dest, tag)], tensors)

    @_collective("recv")
    def recv(self, tensors: Tensors, source: int, tag: int = 0) -> TorchWork:
        return self.work([self.comm.irecv(_only(tensors), source, tag)], tensors)

    @_collective("recvAnySource")
    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> TorchWork:
        return self.work([self.comm.irecv(_only(tensors), None, tag)], tensors)

    @_collective("barrier")
    def barrier(self, opts: Any = None) -> TorchWork:
        """As with Gloo, this rank's earlier collectives have ended when it has."""
        earlier = self.comm._unfinished_collectives()

        def finish() -> None:
            for work in earlier:
                self.comm._settle(work)

        work = self.work([self.comm.ibarrier()], finish=finish)
        work.timeout = getattr(opts, "timeout", None)
        return work

    # The names that PyTorch used before 2.13, which libraries still call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def shutdown(self) -> None:
        try:
            self.comm.close()
        finally:
            self.abort()

    def abort(self) -> None:
        if os.getpid() == self._process:
            atexit.unregister(self.abort)
            self.comm._close_now()
            self._watchers.join(_CALLBACK_SECONDS)

    # PyTorch's C++ keeps these in a group's per-device backends, and this group has none.
    @property
    def _device_types(self) -> list[torch.device]:
        return [_CPU]

    def _get_backend(self, device: torch.device) -> Any:
        return self if device.type == _CPU.type else super()._get_backend(device)

    def getBackendName(self) -> str:  # noqa: N802
        return NAME

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def setGroupName(self, name: str) -> None:  # noqa: N802
        self._name = name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description


def wiresum_group(group: dist.ProcessGroup | None) -> Group:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, Group):
        raise InputError('this needs a process group that was made with the backend "wiresum"')
    return group


def communicator(group: dist.ProcessGroup | None = None) -> Communicator:
    """The communicator behind a process group, by default the world. PyTorch closes it."""
    return wiresum_group(group).comm


def _only(tensors: Any) -> Any:
    if isinstance(tensors, torch.Tensor):
        return tensors
    if len(tensors) != 1:
        raise InputError(f"a collective takes one tensor from each rank, not {len(tensors)}")
    return tensors[0]


def _root(options: Any) -> int:
    """`options` holds the root, or is the root, or is None for rank 0."""
    return int(getattr(options, "rootRank", options or 0))
