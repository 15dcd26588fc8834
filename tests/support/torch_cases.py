"""One rank of a PyTorch job: `torch_cases.py FOLDER [CASE]...` writes FOLDER/RANK.json.

The world uses wiresum, and `gloo` is a group of the same ranks to compare with. A case that names
wiresum's own classes imports them itself, so that the backend is found by its entry point.
"""

import copy
import faulthandler
import gc
import io
import json
import os
import signal
import sys
import threading
import time
import traceback
import weakref
from datetime import timedelta
from pathlib import Path
from unittest import mock

CASES = {}

if __name__ == "__main__":  # The tests import this only for the names of the cases.
    import pytest
    import torch
    import torch.distributed as dist
    from polling import eventually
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
        dist.reduce_scatter_tensor(mine, own(SIZE * 700, dtype=dtype), op, group)
        dist.all_reduce_coalesced(both, op, group)
    data, is_root = own(SIZE, 400, dtype=dtype), RANK == 1
    dist.broadcast(shared := data.clone(), 1, group)
    dist.all_gather(listed := parts(SIZE, 400), data, group)
    dist.all_gather_into_tensor(whole := data.new_zeros(SIZE * SIZE, 400), data, group)
    dist.reduce_scatter_tensor(shard := data.new_zeros(1, 400), data, group=group)
    dist.reduce_scatter(part := data.new_zeros(400), list(data.clone()), group=group)
    dist.gather(data, gathered := parts(SIZE, 400) if is_root else None, 1, group)
    dist.scatter(dealt := data.new_zeros(400), list(data) if is_root else None, 1, group)
    splits, sent = [RANK] * SIZE, own(sum(range(SIZE)), 90, dtype=dtype)
    received = data.new_zeros(RANK * SIZE, 90)
    dist.all_to_all_single(received, sent, splits, list(range(SIZE)), group)
    dist.all_gather_object(objects := [None] * SIZE, {"rank": RANK}, group)
    return [*results, shared, listed, whole, shard, part, gathered, dealt, received, objects]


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
    dist.reduce_scatter_tensor(shard := torch.zeros(1, 400), whole, op)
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
def fsdp2_leaves_an_allgather_in_flight_beside_a_reduce_scatter(gloo):
    from torch.distributed.fsdp import fully_shard

    from wiresum.torch import communicator

    model, comm, calls = network(), communicator(), []
    for module in (model[0], model[2], model[3], model):
        fully_shard(module)
    model._set_unshard_async_op(True)
    wanted = losses(DistributedDataParallel(network(), process_group=gloo))
    assert_close(losses(model), wanted)

    # Rank 1 stops after the backward pass's first allgather, until the rest have posted two more.
    def posted_ahead(before):
        try:
            calls.append(eventually(lambda: comm._poster.collectives == before + 3, 20))
        finally:
            dist.barrier(gloo)

    loss = model(own(8, 30)).sum()
    before, post = comm.collectives_started, comm._poster.post

    def hold_back(call):
        if RANK == 1 and comm.collectives_started == before + 1:
            dist.barrier(gloo)
        return post(call)

    watcher = threading.Thread(target=posted_ahead, args=[before])
    if RANK != 1:
        watcher.start()
    with mock.patch.object(comm._poster, "post", hold_back):
        loss.backward()
    if RANK != 1:
        watcher.join()
        assert calls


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


def entries(count, dtype=None, rank=None):
    """A sparse table with repeated rows, and values whose sum depends on the order of adding."""
    generator = torch.Generator().manual_seed(RANK if rank is None else rank)
    rows = torch.randint(500, (1, count), generator=generator)
    values = torch.randn(count, 7, generator=generator).to(dtype or torch.float32)
    return torch.sparse_coo_tensor(rows, values, (500, 7), check_invariants=True)


@case
def a_sparse_sum_adds_the_ranks_entries_in_rank_order(gloo):
    for dtype in (torch.float32, torch.float16, torch.int64):
        for step in (0, 2, 400):  # Rank 0 never has an entry.
            parts = [entries(step * rank, dtype, rank).coalesce() for rank in range(SIZE)]
            indices = torch.cat([part.indices() for part in parts], dim=1)
            values = torch.cat([part.values() for part in parts])
            wanted = torch.sparse_coo_tensor(indices, values, (500, 7), check_invariants=True)
            dist.all_reduce(found := entries(step * RANK, dtype))
            assert found.is_coalesced()
            assert_close(found, wanted.coalesce(), rtol=0, atol=0)
            assert not any(each.is_inference() for each in (found._indices(), found._values()))
    with torch.inference_mode():
        work = dist.all_reduce(inferred := torch.ones(3).to_sparse(), async_op=True)
    work.wait()
    assert inferred.to_dense().eq(SIZE).all()


@case
def a_sparse_sum_and_later_calls_return_while_a_rank_holds_back(gloo):
    from wiresum.torch import communicator

    dist.all_reduce(wanted := entries(300))
    tables, dense, direct = [entries(300), entries(300)], torch.ones(900), torch.ones(700)
    if RANK == 1:
        dist.recv(torch.zeros(1), 0)  # A message does not queue behind the collectives.
    works = [
        dist.all_reduce(tables[0], async_op=True),
        dist.all_reduce(dense, async_op=True),
        dist.all_reduce(tables[1], async_op=True),
        communicator().iallreduce(direct),
    ]
    if RANK == 0:
        assert not works[0].is_completed()
        with pytest.raises(TimeoutError, match="still running"):
            works[0].wait(timedelta(milliseconds=1))
        with pytest.raises(RuntimeError, match="not defined for"):
            dist.all_reduce(own(3), dist.ReduceOp.BXOR, async_op=True)
        dist.send(torch.zeros(1), 1)
    assert communicator().allreduce(torch.ones(1).numpy()) == SIZE
    assert works[2].get_future().wait()[0] is tables[1]
    dist.barrier()
    assert_close(tables, [wanted] * 2, rtol=0, atol=0)
    assert torch.cat([dense, direct]).eq(SIZE).all()


@case
def a_second_sum_of_a_sparse_tensor_waits_for_the_first(gloo):
    table = torch.ones(4).to_sparse()
    time.sleep(0.05 * RANK)
    for work in [dist.all_reduce(table, async_op=True) for _ in range(2)]:
        work.wait()
    assert table.to_dense().eq(SIZE**2).all()


@case
def a_backward_pass_goes_on_past_a_sparse_gradient(gloo):
    def gradients(group, prepare=lambda model: model):
        """Rank 1 starts its backward pass only when the others have reached the end of theirs."""
        torch.manual_seed(0)
        table, calls = nn.Embedding(9, 4, sparse=True), []
        layers = nn.Sequential(table, nn.Linear(4, 1))
        model = prepare(DistributedDataParallel(layers, process_group=group))
        # Autograd goes back in time, so it reaches `early` after every parameter.
        early = torch.ones(1, requires_grad=True) * 1
        early.register_hook(lambda _: calls.append(RANK == 1 or dist.barrier(gloo)))
        loss = model(own(RANK + 1, dtype=torch.int64)).sum() + early.sum()
        if RANK == 1:
            dist.barrier(gloo)
        loss.backward()
        assert calls
        return [each.grad.to_dense() for each in layers.parameters()]

    wanted = gradients(dist.new_group(backend="gloo"))
    assert_close([gradients(None), gradients(None, with_lanes16)], [wanted] * 2)


@case
def ranks_that_disagree_on_a_sparse_sum_stay_in_step(gloo):
    from wiresum import MismatchError

    table = entries(300)
    for other in (own(3), entries(300, torch.float64), torch.ones(500, 7).to_sparse()):
        work = dist.all_reduce(other if RANK == 1 else table, async_op=True)
        later = dist.all_reduce(count := torch.ones(900), async_op=True)
        with pytest.raises(MismatchError, match="rank 1 called"):
            work.wait()
        later.wait()
        assert count.eq(SIZE).all()
    assert_close(table._values(), entries(300)._values(), rtol=0, atol=0)


@case
def a_sparse_sum_times_out_with_the_calls_behind_it(gloo):
    group = dist.new_group()
    if RANK != 1:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=0.5)
        start, work = time.monotonic(), group.allreduce([entries(9)], options)
        later = dist.all_reduce(own(3), group=group, async_op=True)
        for wait in (work.get_future().wait, work.wait, later.wait):
            with pytest.raises(RuntimeError, match="timed out: rank 1"):
                wait()
        assert time.monotonic() - start < 20
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@case
def a_pending_sparse_sum_is_finished_by_destroying_and_failed_by_aborting(gloo):
    group, table = dist.new_group(), torch.ones(4).to_sparse()
    time.sleep(0.05 * RANK)
    dist.all_reduce(table, group=group, async_op=True)
    dist.destroy_process_group(group)
    assert table.to_dense().eq(SIZE).all()
    group = dist.new_group()
    if RANK == 0:
        work = dist.all_reduce(table, group=group, async_op=True)
        group.abort()
        with pytest.raises(dist.DistBackendError):
            work.wait()
    dist.barrier(gloo)
    dist.destroy_process_group(group)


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
def fsdp1_follows_gloo(gloo):
    from torch.distributed.fsdp import FullyShardedDataParallel

    def train(group):
        cpu = torch.device("cpu")
        return losses(FullyShardedDataParallel(network(), process_group=group, device_id=cpu))

    assert_close(train(None), train(gloo))


@case
def compiled_code_may_call_collectives(gloo):
    def overlapped(tensor):
        work = dist.all_reduce(total := tensor * 2, async_op=True)
        rest = tensor.sin()
        work.wait()
        return total + rest - rest

    compiled = torch.compile(overlapped, backend="eager")
    assert_close(compiled(torch.ones(500)), torch.full((500,), 2.0 * SIZE))
    wanted = losses(DistributedDataParallel(network(), process_group=gloo))
    for prepare in (lambda model: model, with_lanes16):
        model = torch.compile(prepare(DistributedDataParallel(network())), backend="eager")
        assert_close(losses(model), wanted, rtol=1e-3, atol=0)


@case
def ranks_that_run_out_of_data_leave_the_average(gloo):
    model = DistributedDataParallel(nn.Linear(4, 1))
    with model.join(divide_by_initial_world_size=False):
        for _ in range(1 + RANK):
            model.zero_grad()
            output = model(torch.ones(4))
            gc.collect(0)  # Only DDP's C++ now holds the work that counts the active ranks.
            output.backward()
            assert model.module.bias.grad.item() == 1


@case
def a_dropped_work_ends_and_is_freed(gloo):
    tensor = torch.full((500,), 1 << RANK)
    dist.all_reduce(tensor, dist.ReduceOp.BOR, async_op=True)
    dist.all_reduce(scratch := own(500), async_op=True)
    memory = weakref.ref(scratch.untyped_storage())
    del scratch
    dist.barrier()
    dist.barrier()
    assert tensor.eq(2**SIZE - 1).all()
    assert memory() is None


@case
def a_dropped_message_ends_and_is_freed(gloo):
    sent, received = own(500), torch.zeros(500)
    memory = [weakref.ref(each.untyped_storage()) for each in (sent, received)]
    dist.isend(sent, (RANK + 1) % SIZE)
    dist.irecv(received, (RANK - 1) % SIZE)
    eventually(received.all, 30)
    del sent, received
    for _ in range(3):
        dist.barrier()
    assert [each() for each in memory] == [None, None]


@case
def a_future_is_complete_when_wait_returns(gloo):
    for _ in range(100):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        future = work.get_future()
        work.wait()
        assert future.value()[0].item() == SIZE


@case
def pending_futures_share_a_few_threads(gloo):
    if RANK:
        dist.barrier(gloo)
    threads, order = threading.active_count(), []
    works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(200)]
    works += [dist.irecv(torch.zeros(1), 1, tag=tag) for tag in range(200 * (RANK == 0))]
    futures = [work.get_future().then(order.append) for work in works]
    del works
    if RANK == 0:
        assert threading.active_count() <= threads + 2
        dist.barrier(gloo)
    for tag in reversed(range(200 * (RANK == 1))):
        dist.send(torch.ones(1), 0, tag=tag)
    torch.futures.wait_all(futures)
    assert sum(future.value()[0].item() for future in order) == 200 * (SIZE + (RANK == 0))


@case
def callbacks_may_wait_for_later_futures(gloo):
    if RANK:
        dist.barrier(gloo)
    futures = [dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(6)]
    chained = [
        first.then(lambda done, last=futures[-1]: done.value()[0] + last.wait()[0])
        for first in futures[:-1]
    ]
    if RANK == 0:
        dist.barrier(gloo)
    eventually(lambda: all(future.done() for future in chained), 30)
    assert [future.value().item() for future in chained] == [2 * SIZE] * 5


@case
def starting_a_call_does_not_look_at_those_pending(gloo):
    """Counts function calls, which a busy machine does not change as it does times."""

    def steps_to_start(count):
        steps = []
        sys.setprofile(lambda *_: steps.append(None))
        try:
            for _ in range(count):
                futures.append(dist.all_reduce(torch.ones(1), async_op=True).get_future())
        finally:
            sys.setprofile(None)
        return len(steps) / count

    futures = []
    if RANK:
        dist.barrier(gloo)
    few, many = steps_to_start(30), steps_to_start(300)
    if RANK == 0:
        dist.barrier(gloo)
    torch.futures.wait_all(futures)
    assert RANK or many < 1.2 * few


@case
def an_idle_receive_holds_nothing_up(gloo):
    group, flag = dist.new_group(), torch.zeros(1)
    group.set_timeout(timedelta(seconds=0.3))
    if RANK == 1:
        heard = dist.irecv(flag, 0, group).get_future()
        dist.irecv(torch.zeros(1), 2, group).get_future()  # Rank 2 never sends.
    time.sleep(1)
    group.set_timeout(timedelta(seconds=40))
    dist.barrier(group)
    if RANK == 0:
        dist.send(torch.ones(1), 1, group)
    if RANK == 1:
        assert heard.wait()[0].item() == 1
    dist.barrier(gloo)
    start = time.monotonic()
    dist.destroy_process_group(group)
    assert time.monotonic() - start < 20


@case
def a_receive_outlives_a_short_wait_but_not_its_group_timeout(gloo):
    group, message = dist.new_group(), torch.zeros(1)
    if RANK == 0:
        receive = dist.irecv(message, 1, group)
        with pytest.raises(TimeoutError, match="still running"):
            receive.wait(timedelta(milliseconds=20))
        time.sleep(0.1)
    dist.barrier(gloo)
    if RANK == 1:
        dist.send(torch.ones(1), 0, group)
    dist.barrier(group)
    if RANK == 0:
        receive.wait()
        assert message.item() == 1
        group.set_timeout(timedelta(seconds=0.3))
        with pytest.raises(TimeoutError, match="timed out: rank 2"):
            dist.recv(message, 2, group)
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@case
def small_values_survive_beside_large_ones(gloo):
    def mixed(length):
        return torch.cat([torch.tensor([3e9]), torch.full((length,), 0.25)])

    exact = dist.new_group(pg_options={"exact": True})
    dist.all_reduce(metrics := mixed(300))
    dist.all_reduce_coalesced(apart := list(mixed(5000).split([1, 5000])))
    dist.all_reduce(long := mixed(5000), group=exact)
    for small in (metrics[1:], apart[1], long[1:]):
        assert small.eq(0.25 * SIZE).all()
    hooked = with_lanes16(DistributedDataParallel(network(), process_group=exact))
    assert_close(losses(hooked), losses(DistributedDataParallel(network())), rtol=1e-3, atol=0)
    dist.destroy_process_group(exact)


@case
def the_jobs_lanes_reach_ddp_and_fsdp2_and_spare_the_rest(gloo):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    from wiresum.torch import communicator

    def train(lanes, prepare):
        group = dist.new_group(pg_options={"lanes": lanes})
        found, stats = losses(prepare(group)), communicator(group).stats()
        dist.destroy_process_group(group)
        return found, stats.chunks_in_switch + stats.chunks_on_host

    def replicated(group):
        return DistributedDataParallel(network(), process_group=group, find_unused_parameters=True)

    def sharded(group):
        return fully_shard(network(), mesh=DeviceMesh.from_group(group, "cpu"))

    for prepare in (replicated, sharded):
        (wide, chunks), (narrow, fewer) = train(32, prepare), train(16, prepare)
        assert 0 < fewer < 0.6 * chunks
        assert_close(narrow, wide, rtol=1e-3, atol=0)
    hooked = [train(lanes, lambda group: with_lanes16(replicated(group)))[0] for lanes in (32, 16)]
    assert torch.equal(*hooked)

    group = dist.new_group(pg_options={"lanes": 16})
    mixed = torch.cat([torch.ones(1), torch.full((500,), 2.0**-20)])
    dist.all_reduce_coalesced(sums := [mixed.clone(), mixed[:300].clone()], group=group)
    dist.all_reduce(doubles := mixed.double(), group=group)
    assert [each[1].item() for each in (*sums, doubles)] == [0, SIZE * 2**-20, SIZE * 2**-20]
    dist.destroy_process_group(group)


@case
def eight_bit_lanes_lose_nothing_over_steps_and_forget_an_overflow(gloo):
    from wiresum.torch import ErrorFeedback, lanes8_hook

    def gradient(model, scale=1.0):
        model.zero_grad()
        (model(inputs) * scale).square().mean().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()]).double()

    def error(found):
        return ((found - true).norm() / true.norm()).item()

    for dtype in (torch.float32, torch.bfloat16):
        inputs = own(8, 30, dtype=dtype)
        true = gradient(DistributedDataParallel(network().to(dtype), process_group=gloo))
        model = DistributedDataParallel(network().to(dtype))
        model.register_comm_hook(feedback := ErrorFeedback(), lanes8_hook)
        steps = torch.stack([gradient(model) for _ in range(20)])
        assert 0.01 < error(steps[0]) < 0.1
        assert error(steps.mean(0)) < error(steps[0]) / 5
        assert gradient(model, torch.inf if RANK == 1 else 1.0).isnan().all()
        assert not any(each.any() for each in feedback.state_dict()["residuals"].values())
        assert error(gradient(model)) < 0.1


@case
def a_hooked_model_can_be_copied_and_saved(gloo):
    model = with_lanes16(DistributedDataParallel(network()))
    losses(model)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)
        losses(twin)


@case
def a_resumed_run_continues_bit_for_bit(gloo):
    from wiresum.torch import lanes8_hook, lanes16_hook

    check_resuming(lanes16_hook)
    check_resuming(lanes8_hook)


def check_resuming(hook):
    from wiresum import InputError
    from wiresum.torch import ErrorFeedback

    def hooked(module, feedback):
        model = DistributedDataParallel(module, bucket_cap_mb=0.01)
        model.register_comm_hook(feedback, hook)
        return model

    def resumed(feedback):
        module = network()
        module.load_state_dict(weights)
        losses(hooked(module, feedback))
        return module.state_dict()

    model = hooked(network(), feedback := ErrorFeedback())
    losses(model)
    torch.save([model.module.state_dict(), feedback.state_dict()], file := io.BytesIO())
    copied = copy.deepcopy(feedback)
    losses(model)
    file.seek(0)
    weights, state = torch.load(file, weights_only=True)
    (loaded := ErrorFeedback()).load_state_dict(state)
    for each in (loaded, copied):
        assert_close(resumed(each), model.module.state_dict(), rtol=0, atol=0)
    assert not resumed(ErrorFeedback())["0.weight"].equal(model.module[0].weight)
    (misplaced := ErrorFeedback()).load_state_dict(state)
    with pytest.raises(InputError, match="a different model"):
        losses(hooked(nn.Linear(30, 3), misplaced))


@case
def the_profiler_shows_starting_and_waiting(gloo):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(own(3))
    assert {"wiresum:all_reduce", "wiresum:wait"} <= {event.name for event in profile.events()}


@case
def our_attributes_cannot_clash_with_pytorchs(gloo):
    world = dist.group.WORLD
    assert (type(world) is dist.ProcessGroup) == (torch.__version__ >= (2, 16))
    for each in (world, dist.barrier(async_op=True)):
        assert all("__" in name for name in getattr(each, "__dict__", ()))


@case
def bad_input_is_refused_by_name(gloo):
    import wiresum

    with pytest.raises(wiresum.InputError, match="not defined for") as caught:
        dist.all_reduce(own(3), dist.ReduceOp.BXOR)
    assert isinstance(caught.value, dist.DistBackendError)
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
def those_that_came_to_a_monitored_barrier_can_go_on(gloo):
    group = dist.new_group()
    if RANK != SIZE - 1:
        with pytest.raises(RuntimeError, match="monitoredBarrier"):
            group.monitored_barrier(timedelta(seconds=1))
        if hasattr(dist, "shrink_group"):
            group = dist.shrink_group([SIZE - 1], group)
            dist.all_reduce(count := torch.ones(900), group=group)
            assert count.eq(SIZE - 1).all()
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@case
def a_killed_rank_becomes_an_exception_and_the_rest_can_go_on(gloo):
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
    spare = dist.new_group()
    dist.barrier(gloo)
    if RANK == SIZE - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    for model in models:
        with pytest.raises(RuntimeError, match=f"rank {SIZE - 1} died"):
            losses(model)
    if hasattr(dist, "shrink_group"):
        with pytest.raises(RuntimeError, match="died"):
            dist.barrier(spare)
        survivors = dist.shrink_group([SIZE - 1], spare, dist.distributed_c10d.SHRINK_ABORT)
        dist.all_reduce(count := torch.ones(900), group=survivors)
        assert count.eq(SIZE - 1).all()
        losses(with_lanes16(DistributedDataParallel(network(), process_group=survivors)))
    dist.all_reduce(own(3), async_op=True).get_future()  # Left behind for the exit to deal with.


def main(folder):
    store = dist.FileStore(str(folder / "store"), SIZE)
    timeout = timedelta(seconds=40)
    dist.init_process_group("wiresum", store=store, rank=RANK, world_size=SIZE, timeout=timeout)
    gloo = dist.new_group(backend="gloo", timeout=timeout)
    outcomes = {}
    for name in sys.argv[2:] or CASES:
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            CASES[name](gloo)
            outcomes[name] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        (folder / f"{RANK}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
