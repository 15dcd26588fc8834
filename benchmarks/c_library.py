"""What the C library's helper process adds to an allreduce, in CPU time and in memory.

Two ranks run on a local star, first through the Python API and then through libwiresum. A rank's
time is that of all its threads and of its helper's. The switch's is left out.

    python benchmarks/c_library.py
"""

import ctypes
import os
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpy.typing as npt

import wiresum
from wiresum.clib import LIB
from wiresum.testbed import FabricOptions, Job, run_job, start_fabric

CALLS_BY_BYTES = {8: 1000, 16 << 20: 4}
ROUNDS = 7
FLOAT32, SUM = 12, 101


def helpers() -> list[int]:
    return [int(pid) for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]


def cpu_seconds() -> float:
    threads = [
        path for pid in (os.getpid(), *helpers()) for path in Path(f"/proc/{pid}/task").iterdir()
    ]
    return sum(int((path / "schedstat").read_text().split()[0]) for path in threads) / 1e9


def measure(name: str, prepare: Callable[[npt.NDArray[np.float32]], Callable[[], object]]) -> None:
    for size, calls in CALLS_BY_BYTES.items():
        tensor = np.ones(size // 4, np.float32)
        allreduce, times = prepare(tensor), []
        for _ in range(ROUNDS):
            start = cpu_seconds()
            for _ in range(calls):
                tensor[:2] = 1
                allreduce()
            times.append((cpu_seconds() - start) / calls)
            assert tensor[0] == 2
        print(f"{name}, {size} bytes: {statistics.median(times) * 1e6:.0f} us of CPU a call")
        for pid in helpers():
            status = Path(f"/proc/{pid}/status").read_text()
            print("  helper:", *(" ".join(line.split()) for line in re.findall("Rss.*", status)))


def work() -> None:
    with wiresum.init() as comm:
        measure("Python", lambda tensor: lambda: comm.allreduce(tensor))
    library, handle = ctypes.CDLL(str(LIB / "libwiresum.so.1")), ctypes.c_void_p()
    options = (ctypes.c_char_p * 2)(b"job=through-c")
    assert library.wiresum_init(options, ctypes.byref(handle)) == 0

    def prepare(tensor: npt.NDArray[np.float32]) -> Callable[[], object]:
        data, count = ctypes.c_void_p(tensor.ctypes.data), ctypes.c_size_t(tensor.size)
        return lambda: library.wiresum_allreduce(handle, data, data, count, FLOAT32, SUM, 0)

    measure("C", prepare)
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
