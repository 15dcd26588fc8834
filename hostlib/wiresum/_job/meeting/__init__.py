"""How ranks that have no controller yet exchange a few words, through their launcher.

In a meeting every rank tells rank 0 something, and rank 0 gives them all one answer. `party` holds
that idea, and `choice` finds the way to meet that this process's launcher offers:

    board   any key-value store: PyTorch's, or the names that `pmix` publishes under Open MPI
    pmi     the socket that MPICH's launcher gives each rank
    mpi     an mpi4py communicator
    tcp     a port of rank 0's machine, which MASTER_ADDR or Slurm names
"""
