"""A job of three ranks on PyTorch's backend, which writes digests of its results into a folder."""

import json
import multiprocessing
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # DDP needs it, and the ranks fork after this slow import.
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from release.tensors import LONG, digest_of, tensor
from wiresum.torch import ErrorFeedback, communicator, lanes16_hook

SIZE = 3


def values(dtype, count=LONG, seed=""):
    source = "float32" if dtype.is_floating_point else "int32"
    return torch.from_numpy(tensor(source, count, dist.get_rank(), seed)).to(dtype)


def digest(*results):
    return digest_of(result.double().numpy() for result in results)


def reductions(dtype):
    for name in ("SUM", "AVG", "MIN", "MAX", "PRODUCT"):
        op = getattr(dist.ReduceOp, name)
        tiny, long, reduced = values(dtype, 20), values(dtype), values(dtype)
        part = torch.empty(LONG // SIZE, dtype=dtype)
        dist.all_reduce(tiny, op)
        dist.all_reduce(long, op)
        dist.reduce(reduced, 0, op)
        dist.reduce_scatter(part, list(values(dtype).chunk(SIZE)), op)
        yield f"{name}={digest(tiny, long, reduced, part)}"


class Product(torch.nn.Module):
    """Its gradient is exactly its input."""

    def __init__(self, dtype):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(LONG, dtype=dtype))

    def forward(self, inputs):
        return (self.weight * inputs).sum()


def gradients(dtype):
    model = DistributedDataParallel(Product(dtype))
    model.register_comm_hook(ErrorFeedback(), lanes16_hook)
    for step in range(3):
        model.zero_grad()
        model(values(dtype, seed=f"step {step}")).backward()
        yield model.module.weight.grad.clone()


def work(rank, folder):
    dist.init_process_group(
        "wiresum",
        f"file://{folder}/store",
        timedelta(seconds=120),
        world_size=SIZE,
        rank=rank,
        pg_options={"priority": 5},
    )
    assert communicator().size == SIZE
    digests = {}
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32):
        digests[str(dtype)] = list(reductions(dtype))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        digests[str(dtype)].append(f"lanes16_hook={digest(*gradients(dtype))}")
    if rank == 0:
        (folder / "digests.json").write_text(json.dumps(digests))
    dist.destroy_process_group()


if __name__ == "__main__":
    forking, folder = multiprocessing.get_context("fork"), Path(sys.argv[1])
    ranks = [forking.Process(target=work, args=(rank, folder)) for rank in range(SIZE)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
