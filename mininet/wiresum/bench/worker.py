"""One rank of a worker group. It runs each `Worker` method that it is sent over a Unix socket."""

import hashlib
import importlib
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Client
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.libraries import Call, Library, Place
from wiresum.bench.settings import Settings
from wiresum.common.elements import Array


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of all the process's threads."""


@dataclass(frozen=True)
class BatchCheck:
    wrong: int
    """Elements, over the whole batch."""
    digest: str
    extra_memory: int
    """How far this process's peak has grown since before it joined, less the tensors."""


class Worker:
    def __init__(self, library: str, place: Place, settings: Settings) -> None:
        self._name, self._place = library, place
        self.configure(settings)
        module = importlib.import_module(f"wiresum.bench.libraries.{library.removesuffix('-shm')}")
        self._memory_before = _peak_memory()
        self._library: Library = module.Adapter(place)

    def configure(self, settings: Settings) -> None:
        """Chooses the collective, the type and the operator of the batches that follow."""
        self._settings = settings
        options = {"narrow": True} if settings.in_16_bit_lanes(self._name) else {}
        self._workload = COLLECTIVES[settings.collective].workload(
            self._place.rank, self._place.size, settings.dtype, settings.op, **options
        )
        self._tensors: Array = np.empty((0, 0))
        self._calls: list[Call] = []
        self._first_call = 0

    def algorithms(self) -> list[str]:
        return self._library.algorithms(self._settings.collective)

    def use(self, algorithm: str) -> None:
        self._library.use(self._settings.collective, algorithm)

    def prepare(self, count: int, calls: int, first_call: int) -> None:
        """Gives each call of a batch its own tensor, so that all can be checked afterwards."""
        self._calls, self._first_call = [], first_call
        count *= 1 if COLLECTIVES[self._settings.collective].in_place else 2
        if self._tensors.shape != (calls, count):
            self._tensors = np.empty((0, 0))  # Frees the old ones first.
            self._tensors = np.empty((calls, count), self._settings.dtype)
        bind = getattr(self._library, self._settings.collective)
        for call, tensor in enumerate(self._tensors, first_call):
            self._workload.fill(tensor, call)
            self._calls.append(bind(tensor, self._settings.op))

    def run(self) -> Timing:
        """What the batch took here."""
        self._library.barrier()
        cpu_start, start = time.process_time(), time.perf_counter()
        for call in self._calls:
            call()
        timing = Timing(time.perf_counter() - start, time.process_time() - cpu_start)
        # MPI moves data only inside its calls, so nobody leaves while another may still need it.
        self._library.barrier()
        return timing

    def check(self) -> BatchCheck:
        numbered = enumerate(self._tensors, self._first_call)
        return BatchCheck(
            wrong=sum(self._workload.count_wrong(tensor, call) for call, tensor in numbered),
            digest=hashlib.sha256(self._tensors.view(np.uint8).data).hexdigest(),
            extra_memory=max(_peak_memory() - self._memory_before - self._tensors.nbytes, 0),
        )

    def counters(self) -> Mapping[str, int]:
        return self._library.counters()

    def close(self) -> None:
        self._library.close()


def _peak_memory() -> int:
    """Not from getrusage, whose figure starts at the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _serve(address: str) -> None:
    with Client(address) as connection:
        connection.send(int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"]))
        try:
            worker = Worker(*connection.recv())
            connection.send(None)
            method = ""
            while method != "close":
                method, arguments = connection.recv()
                connection.send(getattr(worker, method)(*arguments))
        except Exception as error:
            connection.send(RuntimeError(str(error) or repr(error)))


if __name__ == "__main__":
    # By its real name, so that what it sends can be unpickled.
    importlib.import_module("wiresum.bench.worker")._serve(sys.argv[1])
