"""Reproduces the figures in docs/measurements.md.

    sudo python benchmarks/pytorch.py speed      # DDP's step on shaped links, against Gloo
    python benchmarks/pytorch.py digits          # Accuracy with 16-bit lanes
    python benchmarks/pytorch.py distilgpt2      # Needs `pip install transformers`
    python benchmarks/pytorch.py pending         # Time to start 1,000 and 10,000 calls

The same processes run every variant, each on its own process group.
"""

import copy
import gc
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RATE = 100e6
TCP_PAYLOAD_SHARE = 1448 / 1514
LAUNCHES = {
    "speed": "-n 4 --topology star:4 --fabric mininet --rate 100mbit -- python",
    "pending": "-n 2 -- python",
    "digits": "-n 4 -- python",
    "distilgpt2": "-n 1 -- torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2",
}
_DEADLINE = 1800


def variants(model: Any, hooks: bool = True) -> Iterator[tuple[str, Any]]:
    import torch.distributed as dist
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    from torch.nn.parallel import DistributedDataParallel

    from wiresum.torch import ErrorFeedback, lanes16_hook

    gloo = dist.new_group(backend="gloo")
    choices: dict[str, tuple[Any, Any]] = {"gloo": (gloo, None), "wiresum": (None, None)}
    if hooks:
        choices["gloo, float16 hook"] = gloo, (gloo, fp16_compress_hook)
        choices["wiresum, 16-bit lanes"] = None, (ErrorFeedback(), lanes16_hook)
    for name, (group, hook) in choices.items():
        parallel = DistributedDataParallel(
            copy.deepcopy(model), process_group=group, gradient_as_bucket_view=True, init_sync=False
        )
        if hook:
            parallel.register_comm_hook(*hook)
        yield name, parallel


def speed(rank: int, size: int) -> Iterator[str]:
    import torch

    width, warm_up, timed = 1024, 2, 5
    layers = [torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, width)]
    model = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(width, width))
    bits = 32 * sum(parameter.numel() for parameter in model.parameters())
    inputs = torch.randn(size, 16, 64)[rank]
    medians = {}
    for name, parallel in variants(model):
        optimizer = torch.optim.SGD(parallel.parameters(), lr=0.01)
        seconds = []
        for _ in range(warm_up + timed):
            torch.distributed.barrier()
            start = time.perf_counter()
            optimizer.zero_grad()
            parallel(inputs).square().mean().backward()
            optimizer.step()
            slowest = torch.tensor(time.perf_counter() - start)
            torch.distributed.all_reduce(slowest, torch.distributed.ReduceOp.MAX)
            seconds.append(slowest.item())
        seconds = seconds[warm_up:]
        median = medians[name] = statistics.median(seconds)
        line = f"{name}: {median:.3f} s ({min(seconds):.3f} to {max(seconds):.3f})"
        line += f", {medians['gloo'] / median:.2f} x as fast as gloo"
        if name.startswith("gloo"):
            sent = bits / (2 if "float16" in name else 1) * 2 * (size - 1) / size
            line += f", {sent / (RATE * TCP_PAYLOAD_SHARE) / median:.1%} of a ring's limit"
        yield line
    yield f"gradients: {bits / 8e6:.1f} MB"


def pending(rank: int, size: int) -> Iterator[str]:
    """Rank 1 holds back until rank 0 has started all its calls, so that none of them ends."""
    import torch
    import torch.distributed as dist

    gloo, repeats = dist.new_group(backend="gloo"), 3
    calls = {
        "all_reduce": [lambda tensor: dist.all_reduce(tensor, async_op=True)] * 2,
        "isend": [lambda tensor: dist.isend(tensor, 1), lambda tensor: dist.irecv(tensor, 0)],
        "irecv": [lambda tensor: dist.irecv(tensor, 1), lambda tensor: dist.isend(tensor, 0)],
    }

    def seconds_to_start(call: Any, count: int, with_futures: bool, collects: bool) -> float:
        tensors = [torch.ones(100) for _ in range(count)]
        dist.barrier()
        if rank == 1:
            dist.barrier(gloo)
        (gc.enable if collects else gc.disable)()
        start = time.perf_counter()
        works = [call(each).get_future() if with_futures else call(each) for each in tensors]
        seconds = time.perf_counter() - start
        gc.enable()
        if rank == 0:
            dist.barrier(gloo)
        for work in works:
            work.wait()
        return seconds

    variants = itertools.product(calls.items(), (False, True), (True, False))
    for (name, pair), with_futures, collects in variants:
        few, many = (
            statistics.median(
                seconds_to_start(pair[rank], count, with_futures, collects) for _ in range(repeats)
            )
            for count in (1000, 10_000)
        )
        yield (
            f"{name}{' with futures' * with_futures}{', collector off' * (not collects)}: "
            f"1,000 in {few:.3f} s, "
            f"10,000 in {many:.3f} s, {many / few:.1f} times as long"
        )


def digits(rank: int, size: int) -> Iterator[str]:
    import torch
    from sklearn.datasets import load_digits

    data, training = load_digits(), 1280
    order = torch.randperm(len(data.target))
    images, labels = torch.tensor(data.data).float()[order] / 16, torch.tensor(data.target)[order]
    batches = torch.cat([torch.randperm(training) for _ in range(15)]).split(128)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    for name, parallel in variants(model):
        optimizer = torch.optim.SGD(parallel.parameters(), lr=0.2, momentum=0.9)
        for batch in batches:
            own = batch[rank::size]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(images[own]), labels[own]).backward()
            optimizer.step()
        right = parallel.module(images[training:]).argmax(dim=1) == labels[training:]
        yield f"{name}: {right.float().mean():.2%} of {len(right)} held-out images"


def distilgpt2(rank: int, size: int) -> Iterator[str]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, steps, length = "distilbert/distilgpt2", 20, 32
    text = (Path(__file__).parents[1] / "LICENSE").read_text()
    tokens = AutoTokenizer.from_pretrained(name)(" ".join(text.split()), verbose=False).input_ids
    batches = torch.tensor(tokens[: steps * size * length]).view(steps, size, 1, length)[:, rank]
    model = AutoModelForCausalLM.from_pretrained(name).train()
    curves = []
    for backend, parallel in variants(model, hooks=False):
        torch.manual_seed(rank)  # The same dropout for both backends.
        optimizer = torch.optim.AdamW(parallel.parameters(), lr=5e-5, fused=True)
        losses = []
        for batch in batches:
            optimizer.zero_grad()
            loss = parallel(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        curves.append(torch.tensor(losses, dtype=torch.float64))
        yield f"{backend}, rank 0's losses: {' '.join(f'{loss:.5f}' for loss in losses)}"
    worst = (curves[1] / curves[0] - 1).abs().max()
    torch.distributed.all_reduce(worst, torch.distributed.ReduceOp.MAX)
    yield f"largest difference on any rank and step: {worst:.6%}"


def worker(experiment: str) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("wiresum")
    torch.manual_seed(0)
    run = {"speed": speed, "pending": pending, "digits": digits, "distilgpt2": distilgpt2}[
        experiment
    ]
    for line in run(dist.get_rank(), dist.get_world_size()):
        if dist.get_rank() == 0:
            print(line, flush=True)
    dist.destroy_process_group()


def launch(experiment: str) -> int:
    command = [sys.executable, "-m", "wiresum.cli", "run", *LAUNCHES[experiment].split()]
    env = {name: value for name, value in os.environ.items() if name != "WIRESUM_CONTROLLER"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    return subprocess.call([*command, __file__, experiment], env=env, timeout=_DEADLINE)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in LAUNCHES:
        sys.exit(f"usage: pytorch.py {' | '.join(LAUNCHES)}")
    if "RANK" in os.environ:
        worker(sys.argv[1])
    else:
        sys.exit(launch(sys.argv[1]))
