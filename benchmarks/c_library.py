"""What the C library's helper process adds to an allreduce, in CPU time and in memory.

Two ranks run on a local star, through the Python API and through libwiresum in turn. A rank's time
is that of all its threads and of its helper's. The switch's is left out.

    python benchmarks/c_library.py
"""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

import wiresum
from wiresum.clib import LIB
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

CALLS_BY_BYTES = {8: 1000, 16 << 20: 4}
ROUNDS = 11
FLOAT32, SUM = 12, 101


def helpers() -> list[int]:
    return [int(pid) for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]


def cpu_seconds() -> float:
    threads = [
        path for pid in (os.getpid(), *helpers()) for path in Path(f"/proc/{pid}/task").iterdir()
    ]
    return sum(int((path / "schedstat").read_text().split()[0]) for path in threads) / 1e9


def measure(allreduce: Callable[[], object], tensor: npt.NDArray[np.float32]) -> float:
    calls = CALLS_BY_BYTES[tensor.nbytes]
    tensor.fill(1)
    start = cpu_seconds()
    for _ in range(calls):
        tensor[:2] = 1
        allreduce()
    assert tensor[0] == 2
    return (cpu_seconds() - start) / calls


def work() -> None:
    library, handle = ctypes.CDLL(str(LIB / "libwiresum.so.1")), ctypes.c_void_p()
    options = (ctypes.c_char_p * 2)(b"job=through-c")
    assert library.wiresum_init(options, ctypes.byref(handle)) == 0
    with wiresum.init() as comm:
        for size in CALLS_BY_BYTES:
            tensor = np.ones(size // 4, np.float32)
            data, count = ctypes.c_void_p(tensor.ctypes.data), ctypes.c_size_t(tensor.size)
            ways = (
                partial(comm.allreduce, tensor),
                partial(library.wiresum_allreduce, handle, data, data, count, FLOAT32, SUM, 0),
            )
            rounds = np.array([[measure(way, tensor) for way in ways] for _ in range(ROUNDS)])
            python, c = np.median(comm.allreduce(rounds, "avg"), axis=0) * 1e6
            if comm.rank == 0:
                print(f"{size} bytes: {python:.0f} us from Python, {c:.0f} us from C. The helper:")
                status = Path(f"/proc/{helpers()[0]}/status").read_text()
                print(*re.findall("Rss.*", status), sep="\n")
    library.wiresum_close(handle)


def main() -> int:
    env = {"WIRESUM_PYTHON": sys.executable}
    job = Job(command=[sys.executable, __file__, "worker"], size=2, env=env)
    with start_fabric(FabricOptions(topology="star:2")) as fabric:
        return run_job(fabric, job, stdout=sys.stdout.buffer, stderr=sys.stderr.buffer).status


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        work()
    else:
        sys.exit(main())
