"""One rank of a job that sums without a pause until a file appears, and prints a `Progress`."""

import json
import sys
import time
from collections import deque
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import wiresum

CALL_BYTES = 1 << 17
_CALLS_UNDER_WAY = 3  # so that the link never waits for Python
_MOST_SECONDS = 60.0
_TIMEOUT_SECONDS = 20.0


@dataclass(frozen=True)
class Progress:
    sums_right: bool
    call_ends: list[float]  # by the machine's monotonic clock


def contend(stop_file: Path) -> Progress:
    pattern = np.arange(CALL_BYTES // 4, dtype=np.int32)
    right, stopping, ends = True, False, []
    with wiresum.init(algorithm="switch", timeout=_TIMEOUT_SECONDS) as comm:
        deadline = time.monotonic() + _MOST_SECONDS
        calls: deque[wiresum.Work[NDArray[np.int32]]] = deque()
        while calls or not stopping:
            while len(calls) < _CALLS_UNDER_WAY and not stopping:
                values = pattern * (comm.rank + 1)
                # The first element is a vote to stop.
                values[0] = stop_file.exists() or time.monotonic() > deadline
                calls.append(comm.iallreduce(values))
            values = calls.popleft().wait()
            ends.append(time.monotonic())
            right &= np.array_equal(values[1:], pattern[1:] * sum(range(comm.size + 1)))
            stopping |= bool(values[0])
    return Progress(right, ends)


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(contend(Path(sys.argv[1])))))
    except wiresum.Error as error:
        sys.exit(str(error))
