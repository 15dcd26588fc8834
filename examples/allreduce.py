"""The smallest wiresum program: wiresum run -n 4 -- python examples/allreduce.py"""

import numpy as np

import wiresum

with wiresum.init() as comm:
    x = np.full(100_000, comm.rank + 1, dtype=np.float32)
    comm.allreduce(x)
    print(f"1 + ... + {comm.size} = {x[0]:g}")
    print(f"{comm.stats().chunks_in_switch} chunks were summed in switches")
