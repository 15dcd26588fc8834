"""What the ranks of the PyTorch benchmarks share."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def print_experiment(experiment: Callable[[int, int], Iterable[str]]) -> None:
    """Runs it on wiresum's backend with the rank and the size, and prints rank 0's lines."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("wiresum")
    torch.manual_seed(0)
    for line in experiment(dist.get_rank(), dist.get_world_size()):
        if dist.get_rank() == 0:
            print(line, flush=True)
    dist.destroy_process_group()


@contextmanager
def timed_into(seconds: list[float]) -> Iterator[None]:
    """Starts the block on all ranks together, and appends the slowest one's time."""
    import torch
    import torch.distributed as dist

    dist.barrier()
    start = time.perf_counter()
    yield
    slowest = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    seconds.append(slowest.item())
