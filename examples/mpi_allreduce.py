"""An mpi4py program with one line changed. docs/mpi.md says how to start it."""

import numpy as np
from mpi4py import MPI

import wiresum.mpi

comm = wiresum.mpi.wrap(MPI.COMM_WORLD)  # Was: comm = MPI.COMM_WORLD

gradient = np.full(100_000, comm.Get_rank(), np.float32)
comm.Allreduce(MPI.IN_PLACE, gradient, op=MPI.SUM)
if comm.Get_rank() == 0:
    print(f"sum: {gradient[0]}")
