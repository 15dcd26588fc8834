"""What `Communicator.cores` returns. Users' pickles name this module, so it must not move."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cores:
    """One rank's share of its machine."""

    engine: tuple[int, ...]
    """Where its engine runs."""
    compute: tuple[int, ...]
    """Where its other threads run."""
    threads: int
    """How many threads BLAS, OpenMP and PyTorch use."""
