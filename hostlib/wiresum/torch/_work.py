"""A collective in progress, as PyTorch sees one."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

from wiresum._autoload import NAME
from wiresum._work import Receipt, Work
from wiresum.torch._errors import as_backend_errors

Tensors = Sequence[torch.Tensor]


def profiled(title: str) -> AbstractContextManager[object]:
    """Spans end with their block: one that outlives the profiler crashes the process."""
    if torch._C._autograd._profiler_enabled():
        return torch.profiler.record_function(f"{NAME}:{title}")
    return nullcontext()


class Watchers:
    """The threads that complete futures.

    Each future has its own, because a future's callback may wait for another future.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def start(self, watch: Callable[[], None]) -> None:
        thread = threading.Thread(target=watch, name="wiresum-future", daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def join(self, timeout: float) -> None:
        """A thread that is inside PyTorch when the interpreter ends aborts the process."""
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(deadline - time.monotonic())


class TorchWork(dist.Work):
    def __init__(
        self,
        works: Sequence[Work[Any]],
        outputs: Tensors,
        watchers: Watchers,
        finish: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        self.timeout: timedelta | None = None
        self._works = works
        self._outputs = list(outputs)
        self._watchers = watchers
        self._finish = finish
        self._future: Future[list[torch.Tensor]] | None = None
        self._lock = threading.RLock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """PyTorch writes "no timeout" as zero. The group's timeout always applies."""
        timeout = timeout or self.timeout
        seconds = timeout.total_seconds() if timeout else 0
        start = time.monotonic()
        with as_backend_errors(), profiled("wait"):
            for work in self._works:
                work._wait(seconds if seconds > 0 else math.inf, time.monotonic() - start)
        with self._lock, torch.inference_mode():
            if self._finish is not None:
                self._finish()
                self._finish = None
        return True

    def get_future(self) -> Future[list[torch.Tensor]]:
        with self._lock:
            if self._future is None:
                # DDP crashes on a future that was given `set_exception`, but not on one whose
                # callback raised.
                ended: Future[Any] = Future()
                self._future = ended.then(lambda _: self.result())
                self._watchers.start(lambda: self._announce(ended))
            return self._future

    def is_completed(self) -> bool:
        if not all(work.done() for work in self._works):
            return False
        self.exception()  # A caller that polls may never wait, and still needs the outputs.
        return True

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if all(work.done() for work in self._works):
                self.wait()
        except dist.DistBackendError as error:
            return error
        return None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def source_rank(self) -> int:
        self.wait()
        receive = self._works[0]
        if not isinstance(receive, Receipt):
            raise RuntimeError("only a receive has a source rank")
        return receive.source

    _source_rank = source_rank

    def _announce(self, ended: Future[Any]) -> None:
        try:
            for work in self._works:
                work._settle(math.inf)
        finally:
            ended.set_result(None)
