"""A call in progress, as PyTorch sees one."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch.futures import Future

from wiresum._calls.work import Receipt, Work
from wiresum._errors import DeadlineError, Error, InputError
from wiresum._torch_backend import NAME, made_current
from wiresum.torch._errors import as_backend_errors, backend_error
from wiresum.torch._futures import Completer, for_caller

F = TypeVar("F", bound=Callable[..., Any])
Tensors = Sequence[torch.Tensor]


def uncompiled(function: F) -> F:
    """Keeps `torch.compile` from tracing into the function."""
    return cast(F, torch.compiler.disable(function))


def profiled(title: str) -> AbstractContextManager[object]:
    """Spans end with their block: one that outlives the profiler crashes the process."""
    if torch._C._autograd._profiler_enabled():
        return torch.profiler.record_function(f"{NAME}:{title}")
    return nullcontext()


def seconds(timeout: timedelta | None) -> float | None:
    """PyTorch writes "no timeout of its own" as zero or less."""
    return timeout.total_seconds() if timeout and timeout > timedelta(0) else None


def await_writes(tensors: Tensors) -> None:
    """What the current stream writes to a call's results must be there for every stream."""
    for device in _devices(tensors):
        torch.get_device_module(device).current_stream(device).synchronize()


def _devices(tensors: Tensors) -> list[Any]:
    return list({tensor.device for tensor in tensors if not tensor.is_cpu})


class Pending:
    """One of PyTorch's calls: the library's calls that it became, and a step that finishes it.

    `number` is its place among the group's collectives, or None for a message. `forget` is given
    that number once the call has ended.
    """

    def __init__(
        self,
        works: Sequence[Work[Any]],
        outputs: Tensors,
        completer: Completer,
        finish: Callable[[], None] | None = None,
        number: int | None = None,
        forget: Callable[[int], None] | None = None,
    ) -> None:
        self.outputs = list(outputs)
        self.number = number
        self.source: int | None = None
        self.error: Error | None = None
        self.is_claimed = False
        self.extensible_timeout = math.inf
        self._works = works
        self._finish = finish
        self._forget = forget
        self._completer = completer
        self._has_ended = False
        self._trigger: Future[Any] | None = None
        self._future: Future[list[torch.Tensor]] | None = None
        self._lock = threading.RLock()

    def settle(self, limit: float = 0.0) -> bool:
        """Whether the call ends within `limit` seconds, which do not count as waiting for it."""
        if not all(work._settle(limit, awaited=False) for work in self._works):
            return False
        with self._lock:
            if not self._has_ended:
                self._end()
        return True

    def wait(self, limit: float | None = None) -> None:
        """As with Gloo, `limit` may outlast a message's timeout, but not a collective's."""
        start = time.monotonic()
        with as_backend_errors():
            for work in self._works:
                if limit and limit > self.extensible_timeout:
                    work._set_timeout(limit)
                if not work._settle(max((limit or math.inf) + start - time.monotonic(), 0)):
                    raise DeadlineError(
                        f"the call timed out: it is still running after {limit:g} s"
                    )
        self.is_claimed = True
        self.poll()
        self._result()

    def poll(self) -> bool:
        """Whether the call has ended. If so, its future is complete too."""
        if not self.settle():
            return False
        if self._future is not None:
            self.complete_future()
            # The completer may have been first, and not be through yet.
            with suppress(RuntimeError):
                self._future.wait()
        return True

    def future(self) -> Future[list[torch.Tensor]]:
        with self._lock:
            self.is_claimed = True
            if self._future is None:
                # DDP crashes on a future that was given `set_exception`, but not on one whose
                # callback raised. With `devices`, it orders its callbacks' work on their streams.
                self._trigger = Future(devices=_devices(self.outputs))
                self._future = self._trigger.then(lambda _: self._result())
                if self.settle():
                    self.complete_future()
                else:
                    self._completer.add(self)
            return self._future

    def complete_future(self) -> None:
        """Runs the future's callbacks, unless another thread has come first."""
        with self._lock:
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            # The future notes the current device, and runs every callback with it.
            with made_current(next(iter(_devices(self.outputs)), None)):
                trigger.set_result(None)

    def _end(self) -> None:
        try:
            for work in self._works:
                work.wait()
                if isinstance(work, Receipt):
                    self.source = work.source
            if self._finish is not None:
                with torch.inference_mode():
                    self._finish()
                await_writes(self.outputs)
        except Error as error:
            self.error = error
        except RuntimeError as error:  # PyTorch's, from the last step.
            self.error = Error(str(error))
        self._works, self._finish, self._has_ended = (), None, True
        if self._forget and self.number:
            self._forget(self.number)

    def _result(self) -> list[torch.Tensor]:
        if self.error is not None:
            raise backend_error(self.error)
        return self.outputs


class TorchWork(dist.Work):
    """Its one attribute has a mangled name, since PyTorch's releases add to the base class."""

    def __init__(self, pending: Pending) -> None:
        super().__init__()
        self.__pending = pending

    @uncompiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        with profiled("wait"):
            self.__pending.wait(seconds(timeout))
        return True

    @uncompiled
    def get_future(self) -> Future[list[torch.Tensor]]:
        return for_caller(self.__pending.future(), self.__pending.outputs)

    @uncompiled
    def is_completed(self) -> bool:
        return self.__pending.poll()

    def is_success(self) -> bool:
        return self.exception() is None

    @uncompiled
    def exception(self) -> Exception | None:
        error = self.__pending.error if self.__pending.settle() else None
        return error and backend_error(error)

    @uncompiled
    def result(self) -> list[torch.Tensor]:
        self.__pending.wait()
        return self.__pending.outputs

    @uncompiled
    def source_rank(self) -> int:
        self.__pending.wait()
        if self.__pending.source is None:
            raise backend_error(InputError("only a receive has a source rank"))
        return self.__pending.source

    _source_rank = source_rank
