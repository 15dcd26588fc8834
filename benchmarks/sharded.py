"""Times an FSDP2 step on Gloo and on wiresum, for docs/measurements.md.

    sudo python benchmarks/sharded.py

Four workers train a model that computes little, at 100 Mbit/s under Mininet. The same processes run
both backends with each way of prefetching, a step of each in turn. It fails unless every
parameter has moved as it did on Gloo.
"""

import copy
import itertools
import os
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from four_ranks import LAUNCH, TCP_RATE
from torch_ranks import print_experiment, timed_into
from wiresum_command import launch

LAYERS, WIDTH, BATCH = 6, 512, 8
WARM_UP, TIMED = 1, 3
TOLERANCE = 1e-4  # Of the largest change in a tensor.
_DEADLINE = 300


def default(layers: list[Any]) -> None:
    """FSDP2 gathers one layer ahead in the backward pass."""


def none(layers: list[Any]) -> None:
    """There is no switch for it, but a layer that prefetches only itself prefetches nothing."""
    for layer in layers:
        layer.set_modules_to_backward_prefetch([layer])


def explicit(layers: list[Any]) -> None:
    for earlier, later in itertools.pairwise(layers):
        earlier.set_modules_to_forward_prefetch([later])
        later.set_modules_to_backward_prefetch([earlier])


def asynchronous(layers: list[Any]) -> None:
    """The CPU has no streams, so only `async_op` leaves an allgather in flight."""
    explicit(layers)
    for layer in layers:
        layer._set_unshard_async_op(True)


class Training:
    def __init__(self, model: Any, group: Any, prefetch: Any) -> None:
        import torch
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        self.model, mesh = copy.deepcopy(model), DeviceMesh.from_group(group, "cpu")
        for module in (*self.model, self.model):
            fully_shard(module, mesh=mesh)
        prefetch(list(self.model))
        self.seconds: list[float] = []
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.5)
        self._initial = [shard.clone() for shard in self._shards()]

    def step(self, inputs: Any) -> None:
        with timed_into(self.seconds):
            self._optimizer.zero_grad()
            (self.model(inputs) - inputs).square().sum(dim=1).mean().sqrt().backward()
            self._optimizer.step()

    def changes(self) -> list[Any]:
        return [now - then for now, then in zip(self._shards(), self._initial, strict=True)]

    def _shards(self) -> list[Any]:
        return [parameter.detach().to_local() for parameter in self.model.parameters()]


def largest_difference(ours: Training, gloo: Training) -> float:
    import torch
    import torch.distributed as dist

    pairs = zip(ours.changes(), gloo.changes(), strict=True)
    worst = torch.stack([(one - other).abs().max() / other.abs().max() for one, other in pairs])
    dist.all_reduce(worst := worst.nan_to_num(nan=torch.inf).max(), dist.ReduceOp.MAX)
    return worst.item()


def measure(rank: int, size: int) -> Iterator[str]:
    import torch
    import torch.distributed as dist
    from torch import nn

    model = nn.Sequential(
        *(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(LAYERS))
    )
    batches = torch.randn(WARM_UP + TIMED, size, BATCH, WIDTH)[:, rank]
    groups = {"gloo": dist.new_group(backend="gloo"), "wiresum": dist.group.WORLD}
    bits = 32 * sum(parameter.numel() for parameter in model.parameters())
    one_pass = bits * (size - 1) / size / TCP_RATE
    yield f"{bits / 8e6:.1f} MB of parameters in {LAYERS} layers"
    yield f"an ideal ring's two allgathers and reduce-scatter: {3 * one_pass:.3f} s"
    yield f"the same with an allreduce for the reduce-scatter: {4 * one_pass:.3f} s"
    ways = none, default, explicit, asynchronous
    runs = {(way, name): Training(model, groups[name], way) for way in ways for name in groups}
    for inputs, run in itertools.product(batches, runs.values()):
        run.step(inputs)
    timed = {key: run.seconds[WARM_UP:] for key, run in runs.items()}
    medians = {key: statistics.median(seconds) for key, seconds in timed.items()}
    for (way, name), median in medians.items():
        yield (
            f"prefetching {way.__name__}, {name}: {median:.3f} s "
            f"({min(timed[way, name]):.3f} to {max(timed[way, name]):.3f}), "
            f"{medians[none, name] / median:.2f} x as fast as with none, "
            f"{medians[way, 'gloo'] / median:.2f} x as fast as gloo"
        )
    difference = max(largest_difference(runs[way, "wiresum"], runs[way, "gloo"]) for way in ways)
    yield f"the parameters' changes differ from Gloo's by at most {difference:.1e} of the largest"
    if difference > TOLERANCE:
        sys.exit("wiresum's parameters are not Gloo's")


if __name__ == "__main__":
    if "RANK" in os.environ:
        print_experiment(measure)
    else:
        sys.exit(launch(LAUNCH, [__file__], _DEADLINE))
