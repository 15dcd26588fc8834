"""Measures tensors on a GPU: `python benchmarks/gpu.py sums | overlap`. All ranks share GPU 0."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch_ranks import print_experiment
from wiresum_command import launch

LAUNCHES = {"sums": "-n 4", "overlap": "-n 2 --topology star:2 --rate 2gbit"}
LAYERS, WIDTH, BATCH = 8, 2048, 32768
_DEADLINE = 600


def median_seconds(step: Callable[[], object], repeats: int) -> float:
    import torch
    import torch.distributed as dist

    times = []
    for _ in range(repeats + 2):
        torch.cuda.synchronize()
        dist.barrier()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def sums(rank: int, size: int) -> Iterator[str]:
    import torch
    import torch.distributed as dist

    def by_hand(tensor: Any, pinned: Any) -> None:
        dist.all_reduce(pinned.copy_(tensor))
        tensor.copy_(pinned)

    gloo = dist.new_group(backend="gloo")
    for length, repeats in ((4, 200), (1 << 18, 50), (1 << 22, 15), (1 << 26, 5)):
        tensor = torch.ones(length, device="cuda")
        on_host = torch.ones(length, pin_memory=True)
        variants = {
            "on the CPU": (on_host, partial(dist.all_reduce, on_host)),
            "on the GPU": (tensor, partial(dist.all_reduce, tensor)),
            "copied whole by hand": (tensor, partial(by_hand, tensor, on_host)),
            "Gloo on the GPU": (tensor, partial(dist.all_reduce, tensor, group=gloo)),
        }
        for name, (result, step) in variants.items():
            result.zero_()
            seconds = median_seconds(step, repeats)
            result.fill_(rank + 1)
            step()
            assert result.eq(size * (size + 1) / 2).all()
            yield f"{4 * length:>10} bytes, {name}: {seconds * 1e3:.3f} ms"


def overlap(rank: int, size: int) -> Iterator[str]:
    """A step with a batch of one row is all communication. Without overlap the two would add up."""
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard
    from torch.nn.parallel import DistributedDataParallel

    def sharded(model: Any, prefetch_at_once: bool = False) -> Any:
        assert dist.group.WORLD
        mesh = DeviceMesh.from_group(dist.group.WORLD, "cuda")
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
        model._set_unshard_async_op(prefetch_at_once)
        return model

    def step(model: Any, batch: Any) -> None:
        model.zero_grad()
        model(batch).square().mean().backward()

    wrappers: dict[str, Callable[[Any], Any]] = {
        "computation alone": lambda model: model,
        "DDP": partial(DistributedDataParallel, bucket_cap_mb=16),
        "FSDP2": sharded,
        "FSDP2, asynchronous unshard": partial(sharded, prefetch_at_once=True),
    }
    batch = torch.randn(BATCH, WIDTH, device="cuda")
    for name, wrap in wrappers.items():
        layers = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))
        model = wrap(torch.nn.Sequential(*layers).cuda())
        whole, bare = (median_seconds(partial(step, model, each), 5) for each in (batch, batch[:1]))
        yield f"{name}: {whole * 1e3:.0f} ms a step, and {bare * 1e3:.0f} ms with one row"


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in LAUNCHES:
        sys.exit(f"usage: gpu.py {' | '.join(LAUNCHES)}")
    if "RANK" in os.environ:
        print_experiment({"sums": sums, "overlap": overlap}[sys.argv[1]])
    else:
        sys.exit(launch(f"{LAUNCHES[sys.argv[1]]} -- python", sys.argv, _DEADLINE))
