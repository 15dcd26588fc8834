"""Reproduces the figures in docs/measurements.md.

    sudo python benchmarks/pytorch.py speed      # DDP's step on shaped links, against Gloo
    python benchmarks/pytorch.py digits          # Accuracy with 16-bit and 8-bit lanes
    python benchmarks/pytorch.py distilgpt2      # Needs `pip install transformers`
    python benchmarks/pytorch.py bfloat16        # The error of its sums. Needs that too
    python benchmarks/pytorch.py pending         # Time to start 1,000 and 10,000 calls

The same processes run every variant, each on its own process group.
"""

import copy
import gc
import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from four_ranks import LAUNCH, TCP_RATE
from torch_ranks import print_experiment, timed_into
from wiresum_command import launch

LAUNCHES = {
    "speed": LAUNCH,
    "pending": "-n 2 -- python",
    "digits": "-n 4 -- python",
    "bfloat16": "-n 8 --hosts h1,h1,h1,h1,h1,h1,h1,h1 -- python",
    "distilgpt2": "-n 1 -- torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2",
}
_DEADLINE = 1800


def variants(model: Any, hooks: bool = True) -> Iterator[tuple[str, Any]]:
    import torch.distributed as dist
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    from torch.nn.parallel import DistributedDataParallel

    from wiresum.torch import ErrorFeedback, lanes8_hook, lanes16_hook

    gloo = dist.new_group(backend="gloo")
    choices: dict[str, tuple[Any, Any]] = {"gloo": (gloo, None), "wiresum": (None, None)}
    if hooks:
        choices["gloo, float16 hook"] = gloo, (gloo, fp16_compress_hook)
        choices["wiresum, 16-bit lanes"] = None, (ErrorFeedback(), lanes16_hook)
        choices["wiresum, 8-bit lanes"] = None, (ErrorFeedback(), lanes8_hook)
    for name, (group, hook) in choices.items():
        parallel = DistributedDataParallel(
            copy.deepcopy(model), process_group=group, gradient_as_bucket_view=True, init_sync=False
        )
        if hook:
            parallel.register_comm_hook(*hook)
        yield name, parallel


def speed(rank: int, size: int) -> Iterator[str]:
    """Between the timed steps, each rank works out alone what the gradients should have been."""
    import torch
    from torch.nn.utils import parameters_to_vector as flatten

    width, warm_up, timed, draining, tolerance = 1024, 2, 5, 2, 2e-3
    layers = [torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, width)]
    model = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(width, width))
    bits = 32 * sum(parameter.numel() for parameter in model.parameters())
    inputs = torch.randn(size, 16, 64)
    medians = {}
    for name, parallel in variants(model):
        parameters = list(parallel.parameters())
        optimizer = torch.optim.SGD(parameters, lr=0.01)
        seconds: list[float] = []
        true, received = torch.zeros(bits // 32), torch.zeros(bits // 32)
        for _ in range(warm_up + timed):
            # Each rank's rows apart, since a product of another shape may round a ReLU's input
            # to the other side of zero.
            loss = torch.stack([parallel.module(rows).square().mean() for rows in inputs]).mean()
            true += flatten(torch.autograd.grad(loss, parameters))
            with timed_into(seconds):
                optimizer.zero_grad()
                parallel(inputs[rank]).square().mean().backward()
                optimizer.step()
            received += flatten(each.grad for each in parameters)
        for _ in range(draining * ("lanes" in name)):  # Gradients of zero send the residuals.
            optimizer.zero_grad()
            (0 * parallel(inputs[rank]).sum()).backward()
            received += flatten(each.grad for each in parameters)
        error = (received - true).abs().max() / true.abs().max()
        if not error <= tolerance:
            sys.exit(f"{name}: a total of gradients is wrong by {error:.1e} of the largest")
        seconds = seconds[warm_up:]
        median = medians[name] = statistics.median(seconds)
        line = f"{name}: {median:.3f} s ({min(seconds):.3f} to {max(seconds):.3f})"
        line += f", {medians['gloo'] / median:.2f} x as fast as gloo"
        if name.startswith("gloo"):
            sent = bits / (2 if "float16" in name else 1) * 2 * (size - 1) / size
            line += f", {sent / TCP_RATE / median:.1%} of a ring's limit"
        yield f"{line}, no element off by over {error:.0e} of the largest"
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


def language_model(sequences: int, length: int) -> tuple[Any, Any]:
    """distilgpt2, and the start of the licence as rows of tokens."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    text = (Path(__file__).parents[1] / "LICENSE").read_text()
    tokens = AutoTokenizer.from_pretrained(name)(" ".join(text.split()), verbose=False).input_ids
    rows = torch.tensor(tokens[: sequences * length]).view(sequences, length)
    return AutoModelForCausalLM.from_pretrained(name).train(), rows


def distilgpt2(rank: int, size: int) -> Iterator[str]:
    import torch

    steps = 20
    model, rows = language_model(steps * size, 32)
    batches = rows.view(steps, size, 1, -1)[:, rank]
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


def gradients_of_sequences(count: int) -> tuple[list[Any], int]:
    """Each sequence's gradients in a row, and how many at its start are the token embeddings'."""
    import torch

    model, rows = language_model(count, 64)
    table, *_ = parameters = list(model.parameters())
    assert table is model.get_input_embeddings().weight
    gradients = []
    for row in rows.split(1):
        found = torch.autograd.grad(model(row, labels=row).loss, parameters)
        gradients.append(torch.cat([each.bfloat16().flatten() for each in found]))
    return gradients, table.numel()


def errors(totals: list[Any], addends: list[Any], part: slice) -> Any:
    """For each total: its squared error, the exact sum's square, and values zeroed and nonzero."""
    import torch

    tallies = torch.zeros(len(totals), 4, dtype=torch.float64)
    for pieces in zip(*(each[part].split(1 << 16) for each in totals + addends), strict=True):
        exact = torch.stack(pieces[len(totals) :]).double().sum(dim=0)
        found, is_nonzero = torch.stack(pieces[: len(totals)]), exact != 0
        tallies[:, 0] += (found - exact).square().sum(dim=1)
        tallies[:, 1] += exact.square().sum()
        tallies[:, 2] += ((found == 0) & is_nonzero).count_nonzero(dim=1)
        tallies[:, 3] += is_nonzero.count_nonzero()
    return tallies


def bfloat16(rank: int, size: int) -> Iterator[str]:
    """Rank 0 computes every rank's gradients, and real groups of 4 and 8 sum them."""
    import torch
    import torch.distributed as dist

    gradients, in_table = gradients_of_sequences(size) if rank == 0 else ([], 0)
    dist.broadcast(length := torch.tensor(len(gradients[0]) if gradients else 0), 0)
    dist.scatter(own := torch.empty(int(length), dtype=torch.bfloat16), gradients or None, 0)
    yield f"{len(own):,} values, of which {in_table:,} are token embeddings"
    choices: dict[str, dict[str, Any]] = {
        "gloo": {"backend": "gloo"},
        "wiresum": {"pg_options": {"lanes": 32}},
        "wiresum, 16-bit lanes": {"pg_options": {"lanes": 16}},
    }
    for workers in (4, size):
        totals = []
        for options in choices.values():
            group = dist.new_group(list(range(workers)), **options)
            if rank < workers:
                dist.all_reduce(total := own.clone(), group=group)
                totals += [total] * (rank == 0)
        if rank == 0:
            table = errors(totals, gradients[:workers], slice(in_table))
            rest = errors(totals, gradients[:workers], slice(in_table, None))
            for part, tallies in {"all": table + rest, "embeddings": table, "rest": rest}.items():
                for name, (wrong, whole, zeroed, nonzero) in zip(choices, tallies, strict=True):
                    figures = f"error {(wrong / whole).sqrt():.2e}, {zeroed / nonzero:.3%} zeroed"
                    yield f"{workers} workers, {part}, {name}: {figures}"
    dist.barrier()


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in LAUNCHES:
        sys.exit(f"usage: pytorch.py {' | '.join(LAUNCHES)}")
    if "RANK" in os.environ:
        experiments = speed, pending, digits, distilgpt2, bfloat16
        print_experiment({each.__name__: each for each in experiments}[sys.argv[1]])
    else:
        sys.exit(launch(LAUNCHES[sys.argv[1]], [__file__, sys.argv[1]], _DEADLINE))
