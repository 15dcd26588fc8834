"""One rank of a job that sums until a file appears, then prints whether every sum was right."""

import sys
import time
from pathlib import Path

import numpy as np

import wiresum

_VALUES = 16_384
_MOST_SECONDS = 15.0
_TIMEOUT_SECONDS = 20.0


def contend(stop_file: Path) -> bool:
    pattern = np.arange(_VALUES, dtype=np.int32)
    right = True
    with wiresum.init(algorithm="switch", timeout=_TIMEOUT_SECONDS) as comm:
        deadline = time.monotonic() + _MOST_SECONDS
        while True:
            values = pattern * (comm.rank + 1)
            # The first element is a vote to stop.
            values[0] = stop_file.exists() or time.monotonic() > deadline
            comm.allreduce(values)
            right &= np.array_equal(values[1:], pattern[1:] * sum(range(comm.size + 1)))
            if values[0]:
                return right


if __name__ == "__main__":
    try:
        print(contend(Path(sys.argv[1])))
    except wiresum.Error as error:
        sys.exit(str(error))
