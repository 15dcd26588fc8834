"""PyTorch's collectives, on a communicator. `_backend` and `_group` plug them in.

Each method has the name and the arguments that it has in PyTorch's C++ `Backend`.
"""

import atexit
import math
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, cast

import torch
from torch.distributed import distributed_c10d

from wiresum._calls.work import Work
from wiresum._communicator import Communicator
from wiresum._errors import InputError
from wiresum._torch_backend import devices
from wiresum.torch._errors import as_backend_errors
from wiresum.torch._futures import Completer
from wiresum.torch._monitored_barrier import monitored_barrier
from wiresum.torch._reductions import Reducer
from wiresum.torch._work import Pending, Tensors, profiled, seconds, uncompiled

_CALLBACK_SECONDS = 10.0
_SHRINK_ABORT = 1

# The methods that start a call, with their names in PyTorch's profiler.
TITLES = {
    "allreduce": "all_reduce",
    "allreduce_coalesced": "all_reduce",
    "reduce": "reduce",
    "broadcast": "broadcast",
    "allgather": "all_gather",
    "allgather_coalesced": "all_gather",
    "all_gather_single": "all_gather",
    "all_gather_single_coalesced": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "reduce_scatter_single_coalesced": "reduce_scatter",
    "alltoall": "all_to_all",
    "all_to_all_single": "all_to_all",
    "gather": "gather",
    "gather_single": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "recv",
    "recv_anysource": "recvAnySource",
    "barrier": "barrier",
}
MESSAGES = ("send", "recv", "recv_anysource")


class Collectives:
    def __init__(self, comm: Communicator, timeout: timedelta) -> None:
        self.comm = comm
        self.timeout = timeout
        self.backend: Any = None
        self.started = 0
        self.latest = threading.local()  # Its `call` weakly refers to this thread's latest call.
        self._unended: OrderedDict[int, Pending] = OrderedDict()
        # The latest call on each sparse tensor, by its `id`.
        self._sparse: weakref.WeakValueDictionary[int, Pending] = weakref.WeakValueDictionary()
        self._on_end = self._forget  # Bound once, and not for each pending call.
        self._lock = threading.RLock()
        self._completer = Completer()
        self._process = os.getpid()
        self._is_mislabelled = False
        atexit.register(self.abort)

    @uncompiled
    def start(self, method: str, *arguments: Any) -> Pending:
        if self._is_mislabelled:
            self._relabel()
        with as_backend_errors(), profiled(TITLES[method]):
            call: Pending = getattr(self, method)(*arguments)
        self.latest.call = weakref.ref(call)
        return call

    def collective(
        self,
        works: Sequence[Work[Any]],
        outputs: Tensors,
        opts: Any = None,
        finish: Callable[[], None] | None = None,
    ) -> Pending:
        if timeout := seconds(opts and opts.timeout):
            for work in works:
                work._set_timeout(timeout)
        with self._lock:
            self.started += 1
            call = Pending(works, outputs, self._completer, finish, self.started, self._on_end)
            self._unended[self.started] = call
        self._finish_oldest()
        return call

    def allreduce(self, tensors: Tensors, opts: Any) -> Pending:
        """As with Gloo, each of several tensors counts as a contribution and gets the result."""
        first, *others = _alike(tensors)
        reducer = Reducer(self.comm, opts.reduceOp)
        self._await_sparse(tensors)
        reducer.allreduce(first, others)
        return self._note_sparse(self.collective(reducer.works, tensors, opts, reducer.finish))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Pending:
        """One call each, so that no tensor is rounded to the scale of its neighbour."""
        reducer = Reducer(self.comm, opts.reduceOp)
        for tensor in tensors:
            reducer.check(tensor)
        self._await_sparse(tensors)
        for tensor in tensors:
            reducer.allreduce(tensor)
        return self._note_sparse(self.collective(reducer.works, tensors, opts, reducer.finish))

    def reduce(self, tensors: Tensors, opts: Any) -> Pending:
        reducer = Reducer(self.comm, opts.reduceOp)
        reducer.reduce(_only(tensors), opts.rootRank)
        return self.collective(reducer.works, tensors, opts, reducer.finish)

    def broadcast(self, tensors: Tensors, opts: Any) -> Pending:
        others = _alike(tensors)
        if not 0 <= opts.rootTensor < len(others):
            raise InputError(f"there is no tensor {opts.rootTensor} among {len(others)}")
        tensor = others.pop(opts.rootTensor)

        def finish() -> None:
            for other in others:
                other.data.copy_(tensor)

        work = self.comm.ibroadcast(tensor, opts.rootRank)
        return self.collective([work], tensors, opts, finish if others else None)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Pending:
        """With n inputs, each of n lists gets every rank's inputs in turn."""
        count, length = len(_alike(inputs)), len(inputs) * self.comm.size
        if len(outputs) != count or any(len(row) != length for row in outputs):
            raise InputError(f"the outputs must be {count} list(s) of {length} tensors")
        works = [
            self.comm.iallgather(tensor, list(row[index::count]))
            for row in outputs
            for index, tensor in enumerate(inputs)
        ]
        return self.collective(works, _joined(outputs), opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any
    ) -> Pending:
        if len(outputs) != self.comm.size or any(len(row) != len(inputs) for row in outputs):
            raise InputError(f"the outputs must be {self.comm.size} lists of {len(inputs)} tensors")
        columns = map(list, zip(*outputs, strict=True))
        works = list(map(self.comm.iallgather, inputs, columns))
        return self.collective(works, _joined(outputs), opts)

    def all_gather_single(self, output: torch.Tensor, input: torch.Tensor, opts: Any) -> Pending:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Pending:
        works = [self.comm.iallgather(*pair) for pair in _pairs(inputs, outputs)]
        return self.collective(works, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Pending:
        return self.reduce_scatter_single_coalesced(outputs, list(map(list, inputs)), opts)

    def reduce_scatter_single(
        self, output: torch.Tensor, input: torch.Tensor, opts: Any
    ) -> Pending:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Sequence[Any], opts: Any
    ) -> Pending:
        reducer = Reducer(self.comm, opts.reduceOp)
        for whole, out in _pairs(inputs, outputs):
            reducer.reduce_scatter(whole, out)
        return self.collective(reducer.works, outputs, opts, reducer.finish)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Pending:
        return self.collective([self.comm.ialltoall(list(inputs), list(outputs))], outputs, opts)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Any,
    ) -> Pending:
        work = self.comm.ialltoall(
            input, output, splits=input_splits or None, out_splits=output_splits or None
        )
        return self.collective([work], [output], opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Pending:
        parts = list(_only(outputs)) if self.comm.rank == opts.rootRank else []
        work = self.comm.igather(_only(inputs), parts, opts.rootRank)
        return self.collective([work], parts, opts)

    def gather_single(self, output: torch.Tensor, input: torch.Tensor, opts: Any) -> Pending:
        work = self.comm.igather(input, output, opts.rootRank)
        return self.collective([work], [output] if self.comm.rank == opts.rootRank else [], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Pending:
        parts = list(_only(inputs)) if self.comm.rank == opts.rootRank else []
        work = self.comm.iscatter(parts, _only(outputs), opts.rootRank)
        return self.collective([work], outputs, opts)

    def send(self, tensors: Tensors, dest: int, tag: int) -> Pending:
        return self._message(self.comm.isend(_only(tensors), dest, tag), tensors)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Pending:
        return self._message(self.comm.irecv(_only(tensors), source, tag), tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Pending:
        return self.recv(tensors, None, tag)

    def barrier(self, opts: Any) -> Pending:
        """As with Gloo, this rank's earlier collectives have ended when it has."""
        earlier, barrier = self.started, self.comm.ibarrier()

        def finish() -> None:
            self._finish_through(earlier)
            for work in self.comm._unfinished_collectives(before=barrier):
                work._settle(math.inf)  # Those that the program started on the communicator.

        return self.collective([barrier], (), opts, finish)

    @uncompiled
    def monitored_barrier(self, timeout: timedelta | None, wait_all_ranks: bool) -> None:
        timeout = self.timeout if timeout is None or timeout < timedelta(0) else timeout
        with as_backend_errors():
            monitored_barrier(
                self.comm, timeout.total_seconds(), self.timeout.total_seconds(), wait_all_ranks
            )

    def set_timeout(self, timeout: timedelta) -> None:
        with as_backend_errors():
            self.comm._set_timeout(timeout.total_seconds())
        self.timeout = timeout

    def split(self, ranks: Sequence[int], timeout: timedelta) -> "Collectives | None":
        if self.comm.rank not in ranks:
            return None
        with as_backend_errors():
            return Collectives(self.comm.subgroup(ranks, timeout=timeout.total_seconds()), timeout)

    def shrink(self, excluded: Sequence[int], flags: int) -> "Collectives":
        """The ranks that stay call it. The others may be dead, and this group may have failed."""
        staying = [rank for rank in range(self.comm.size) if rank not in excluded]
        with as_backend_errors():
            smaller = Collectives(self.comm.subgroup(staying), self.timeout)
        smaller._is_mislabelled = True
        if flags & _SHRINK_ABORT:
            self.abort()
        return smaller

    def shutdown(self) -> None:
        try:
            self.comm._close(await_receives=False)
        finally:
            self.abort()

    def abort(self) -> None:
        if os.getpid() == self._process:
            atexit.unregister(self.abort)
            self.comm._close_now()
            self._finish_oldest()
            self._completer.close(_CALLBACK_SECONDS)

    def _relabel(self) -> None:
        """`shrink_group` takes any backend for Gloo or NCCL, and DDP then crashes on the cast."""
        self._is_mislabelled = False
        for group in list(distributed_c10d._world.pg_map):
            if any(group._get_backend(each) is self.backend for each in group._device_types):
                for device in map(torch.device, devices()):
                    group._register_backend(device, group.BackendType.CUSTOM, self.backend)
                group._set_default_backend(group.BackendType.CUSTOM)

    def _message(self, work: Work[Any], tensors: Tensors) -> Pending:
        call = Pending([work], tensors, self._completer)
        call.extensible_timeout = self.timeout.total_seconds()
        return call

    def _await_sparse(self, tensors: Tensors) -> None:
        """The library orders calls by their memory, but a sparse result gets new memory."""
        for tensor in tensors:
            if tensor.is_sparse and (earlier := self._sparse.get(id(tensor))):
                earlier.settle(math.inf)

    def _note_sparse(self, call: Pending) -> Pending:
        for tensor in call.outputs:
            if tensor.is_sparse:
                self._sparse[id(tensor)] = call
        return call

    def _finish_oldest(self) -> None:
        """A call that its caller has dropped must still be finished, and then freed."""
        while (oldest := self._oldest()) and oldest.settle():
            pass

    def _finish_through(self, number: int) -> None:
        while (oldest := self._oldest()) and cast(int, oldest.number) <= number:
            oldest.settle(math.inf)

    def _oldest(self) -> Pending | None:
        with self._lock:
            return next(iter(self._unended.values()), None)

    def _forget(self, number: int) -> None:
        with self._lock:
            del self._unended[number]


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise InputError(f"this call takes a list of one, not of {len(items)}")
    return items[0]


def _alike(tensors: Tensors) -> list[torch.Tensor]:
    if len({(tensor.dtype, tensor.shape, tensor.layout) for tensor in tensors}) != 1:
        raise InputError("this call takes one or more tensors of one type and shape")
    return list(tensors)


def _pairs(inputs: Sequence[Any], outputs: Tensors) -> list[tuple[Any, torch.Tensor]]:
    if len(inputs) != len(outputs):
        raise InputError(f"there are {len(inputs)} inputs for {len(outputs)} outputs")
    return list(zip(inputs, outputs, strict=True))


def _joined(rows: Sequence[Tensors]) -> list[torch.Tensor]:
    return [tensor for row in rows for tensor in row]
