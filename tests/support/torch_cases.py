"""One rank of a PyTorch job: `torch_cases.py FOLDER` runs each case and writes FOLDER/RANK.json.

The world uses wiresum, and `gloo` is a group of the same ranks to compare with. A case that names
wiresum's own classes imports them itself, so that the backend is found by its entry point.
"""

import json
import os
import signal
import sys
import traceback
from datetime import timedelta
from pathlib import Path

CASES = {}

if __name__ == "__main__":  # The tests import this only for the names of the cases.
    import pytest
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.nn.parallel import DistributedDataParallel
    from torch.testing import assert_close

    RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def case(function):
    CASES[function.__name__] = function
    return function


def own(*shape, dtype=None):
    generator = torch.Generator().manual_seed(RANK)
    return torch.randint(1, 5, shape, generator=generator).to(dtype or torch.float32)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(30, 200), nn.Tanh(), nn.Linear(200, 50), nn.Linear(50, 3))


def losses(model, steps=5):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    found = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(own(8, 30)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        found.append(loss.detach())
    assert found[-1] < found[0]
    return torch.stack(found)


def with_lanes16(model):
    from wiresum.torch import ErrorFeedback, lanes16_hook

    model.register_comm_hook(ErrorFeedback(model.process_group), lanes16_hook)
    return model


def every_collective(group, dtype):
    def parts(*shape):
        return list(torch.zeros(SIZE, *shape, dtype=dtype))

    results = []
    operators = ["SUM", "PRODUCT", "MIN", "MAX"]
    for name in operators + ([] if dtype.is_floating_point else ["BAND", "BOR", "BXOR"]):
        results += [everywhere := own(700, dtype=dtype), at_root := own(700, dtype=dtype)]
        results += [mine := own(700, dtype=dtype), both := [everywhere + 1, everywhere[:9] + 2]]
        dist.all_reduce(everywhere, op := getattr(dist.ReduceOp, name), group)
        dist.reduce(at_root, 1, op, group)
        at_root *= RANK == 1  # Gloo leaves scraps on the other ranks.
        dist.reduce_scatter_single(mine, own(SIZE * 700, dtype=dtype), op, group)
        dist.all_reduce_coalesced(both, op, group)
    data, is_root = own(SIZE, 400, dtype=dtype), RANK == 1
    dist.broadcast(copy := data.clone(), 1, group)
    dist.all_gather(listed := parts(SIZE, 400), data, group)
    dist.all_gather_single(whole := data.new_zeros(SIZE * SIZE, 400), data, group)
    dist.reduce_scatter_single(shard := data.new_zeros(1, 400), data, group=group)
    dist.reduce_scatter(part := data.new_zeros(400), list(data.clone()), group=group)
    dist.gather(data, gathered := parts(SIZE, 400) if is_root else None, 1, group)
    dist.scatter(dealt := data.new_zeros(400), list(data) if is_root else None, 1, group)
    splits, sent = [RANK] * SIZE, own(sum(range(SIZE)), 90, dtype=dtype)
    received = data.new_zeros(RANK * SIZE, 90)
    dist.all_to_all_single(received, sent, splits, list(range(SIZE)), group)
    dist.all_gather_object(objects := [None] * SIZE, {"rank": RANK}, group)
    return [*results, copy, listed, whole, shard, part, gathered, dealt, received, objects]


@case
def collectives_match_gloo(gloo):
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        assert_close(every_collective(None, dtype), every_collective(gloo, dtype), rtol=0, atol=0)


@case
def each_rank_may_multiply_before_a_sum(gloo):
    op, total = dist._make_nccl_premul_sum(RANK / 2), 2 * sum(range(SIZE))
    everywhere, at_root, whole = (torch.full((SIZE, 400), 4.0) for _ in range(3))
    dist.all_reduce(everywhere, op)
    dist.reduce(at_root, 1, op)
    dist.reduce_scatter_single(shard := torch.zeros(1, 400), whole, op)
    dist.reduce_scatter(part := torch.zeros(400), list(whole), op)
    found = [tensor.unique().item() for tensor in (everywhere, shard, part, at_root, whole)]
    assert found == [total, total, total, total if RANK == 1 else 4, 4]


@case
def messages_name_their_source(gloo):
    message = own(5)
    if RANK == 0:
        assert sorted(dist.recv(message) for _ in range(1, SIZE)) == list(range(1, SIZE))
    else:
        dist.send(message, 0)


@case
def a_call_returns_before_the_other_ranks_make_it(gloo):
    with torch.inference_mode():
        tensor = torch.ones(2, 500).T
    if RANK == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert not work.is_completed()
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=1))
    dist.barrier(gloo)
    if RANK != 0:
        work = dist.all_reduce(tensor, async_op=True)
    assert (work.get_future().wait()[0] == SIZE).all()
    assert work.is_completed()


@case
def ddp_follows_gloo(gloo):
    from wiresum.torch import communicator

    before = communicator().stats().chunks_in_switch
    ours = losses(DistributedDataParallel(network(), bucket_cap_mb=0.01))
    assert_close(ours, losses(DistributedDataParallel(network(), process_group=gloo)))
    assert communicator().stats().chunks_in_switch > before


@case
def fsdp2_follows_gloo(gloo):
    from torch.distributed.fsdp import fully_shard

    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module)
    assert_close(losses(model), losses(DistributedDataParallel(network(), process_group=gloo)))
    assert model[0].weight.full_tensor().shape == (200, 30)


@case
def a_sharded_model_is_loaded_from_rank_0_and_saved_in_the_background(gloo):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.fsdp import fully_shard

    wanted = {name: value + 1 for name, value in network().state_dict().items()}
    first, second, folder = fully_shard(network()), fully_shard(network()), f"{sys.argv[1]}/saved"
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(first, dict(wanted) if RANK == 0 else {}, options=options)
    checkpoint.async_save(first.state_dict(), checkpoint_id=folder).result()
    checkpoint.load(second.state_dict(), checkpoint_id=folder)
    assert_close({name: value.full_tensor() for name, value in second.state_dict().items()}, wanted)


@case
def sparse_gradients_follow_gloo(gloo):
    def gradient(group, prepare=lambda model: model):
        model = prepare(
            DistributedDataParallel(nn.Embedding(9, 4, sparse=True), process_group=group)
        )
        model(own(RANK + 1, dtype=torch.int64)).sum().backward()
        return model.module.weight.grad.to_dense()

    assert_close([gradient(None), gradient(None, with_lanes16)], [gradient(gloo)] * 2)


@case
def a_scaler_skips_an_overflow_as_with_gloo(gloo):
    def history(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        scaler, steps = torch.amp.GradScaler("cpu"), []
        for step in range(4):
            before = model.module[0].weight.detach().clone()
            optimizer.zero_grad()
            spike = 1e34 if (step, RANK) == (1, 1) else 1
            scaler.scale(model(own(8, 30)).square().mean() * spike).backward()
            scaler.step(optimizer)
            scaler.update()
            steps.append((scaler.get_scale(), not before.equal(model.module[0].weight)))
        return steps, model.module[0].weight

    steps, weight = history(DistributedDataParallel(network(), process_group=gloo))
    assert [stepped for _, stepped in steps] == [True, False, True, True]
    for prepare in (lambda model: model, with_lanes16):
        ours = history(prepare(DistributedDataParallel(network())))
        assert_close(ours, (steps, weight), rtol=0, atol=1e-4)


@case
def error_feedback_halves_the_bytes_and_loses_nothing_for_good(gloo):
    from wiresum.torch import communicator

    def run(model, steps=20):
        """The gradient is `inputs` at every step, and half of it is below one 16-bit step."""
        before, total = communicator().stats().bytes_sent, torch.zeros_like(inputs)
        for _ in range(steps):
            model.zero_grad()
            model(inputs).backward()
            total += model.module.weight.grad[0]
        return total / steps, communicator().stats().bytes_sent - before

    inputs = torch.tensor([1, 4e-5]).repeat(10_000)
    _, wide = run(DistributedDataParallel(nn.Linear(len(inputs), 1)))
    mean, narrow = run(with_lanes16(DistributedDataParallel(nn.Linear(len(inputs), 1))))
    assert_close(mean, inputs, rtol=0, atol=1.5e-5)
    assert narrow < 0.7 * wide


@case
def bad_input_is_refused_by_name(gloo):
    import wiresum

    with pytest.raises(wiresum.InputError, match="on meta; only CPU"):
        dist.all_reduce(torch.ones(3, device="meta"))
    with pytest.raises(RuntimeError, match=r"BAND is not defined for torch\.float32"):
        dist.all_reduce(own(3), dist.ReduceOp.BAND)
    with pytest.raises(wiresum.MismatchError, match="rank 1 called allreduce"):
        dist.all_reduce(own(3 + RANK))
    with pytest.raises(wiresum.InputError, match="pg_options must be a dict"):
        dist.new_group(pg_options={"colour": 1})


@case
def a_silent_rank_becomes_an_exception_in_backward(gloo):
    group = dist.new_group(timeout=timedelta(seconds=3))
    model = DistributedDataParallel(network(), process_group=group)
    if RANK != 1:
        with pytest.raises(RuntimeError, match="timed out: rank 1"):
            losses(model)
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@case
def a_killed_rank_becomes_an_exception_everywhere(gloo):
    """It ends the job, so it comes last. Each group has seen none of the others fail."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    models = [
        DistributedDataParallel(network()),
        with_lanes16(DistributedDataParallel(network(), process_group=dist.new_group())),
        fully_shard(network(), mesh=DeviceMesh.from_group(dist.new_group(), "cpu")),
    ]
    for model in models:
        losses(model, steps=3)
    dist.barrier(gloo)
    if RANK == SIZE - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    for model in models:
        with pytest.raises(RuntimeError, match=f"rank {SIZE - 1} died"):
            losses(model)
    dist.all_reduce(own(3), async_op=True).get_future()  # Left behind for the exit to deal with.


def main(folder):
    store = dist.FileStore(str(folder / "store"), SIZE)
    timeout = timedelta(seconds=40)
    dist.init_process_group("wiresum", store=store, rank=RANK, world_size=SIZE, timeout=timeout)
    gloo = dist.new_group(backend="gloo", timeout=timeout)
    outcomes = {}
    for name, function in CASES.items():
        try:
            function(gloo)
            outcomes[name] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        (folder / f"{RANK}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
