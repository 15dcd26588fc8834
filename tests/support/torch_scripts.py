"""Scripts for the differential test: `torch_scripts.py FOLDER [NAME]...` is one rank of three.

It runs each script on Gloo and then on wiresum, and writes what they returned or raised to
FOLDER/RANK.json. Values are small whole numbers, so that every order of adding gives the same bits.
"""

import faulthandler
import inspect
import json
import os
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

SCRIPTS = {}
REFUSED = set()  # The scripts that Gloo need not get through.
LONG, SHORT = timedelta(seconds=30), timedelta(seconds=0.5)
SIZE = 3

if __name__ == "__main__":  # The tests import this only for the names of the scripts.
    import torch
    import torch.distributed as dist
    import torch.distributed._functional_collectives as functional
    from torch.distributed import ReduceOp
    from torch.distributed import distributed_c10d as c10d
    from torch.nn.parallel import DistributedDataParallel

    RANK = int(os.environ["RANK"])
    NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    STORE = dist.FileStore(f"{sys.argv[1]}/store", SIZE)


class AbsentError(Exception):
    """This release of PyTorch lacks what the script is about."""


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def doubtful(function):
    REFUSED.add(function.__name__)
    return script(function)


def need(owner, *names):
    if not all(hasattr(owner, name) for name in names):
        raise AbsentError


def own(*shape, dtype="float32"):
    generator = torch.Generator().manual_seed(RANK)
    return torch.randint(1, 5, shape, generator=generator).to(getattr(torch, dtype))


def zeros(*shape, dtype="float32"):
    return torch.zeros(shape, dtype=getattr(torch, dtype))


def parts(*shape, dtype="float32"):
    return [zeros(*shape, dtype=dtype) for _ in range(SIZE)]


def after(function, *arguments, **keywords):
    """The arguments as a call leaves them. A call that returns a work is waited for."""
    work = function(*arguments, **keywords)
    if isinstance(work, dist.Work):
        work.wait()
    return [each for each in arguments if isinstance(each, torch.Tensor | list)]


def meet(name):
    """Lines the ranks up without using the backend."""
    name = f"{dist.get_backend()}/{name}"
    if STORE.add(name, 1) == SIZE:
        STORE.set(f"{name}/all", "")
    STORE.wait([f"{name}/all"], 2 * LONG)


@contextmanager
def impatient_group(name):
    group = dist.new_group(timeout=LONG)
    group.set_timeout(SHORT)
    meet(f"{name}/start")
    try:
        yield group
    finally:
        meet(f"{name}/end")
        dist.destroy_process_group(group)


def times_out(function, *arguments, **keywords):
    start = time.monotonic()
    try:
        function(*arguments, **keywords)
    except RuntimeError:
        return time.monotonic() - start < LONG.total_seconds() / 2
    return False


# Collectives


def reductions(dtype, operators):
    results = []
    for op in (getattr(ReduceOp, name) for name in operators.split()):
        for length in (0, 5, 900):
            results.append(after(dist.all_reduce, own(length, dtype=dtype), op))
        at_root = after(dist.reduce, own(900, dtype=dtype), 1, op)
        results.append(at_root if RANK == 1 else None)
    return results


for _dtype, _operators in {
    "float16 bfloat16 float32 float64": "SUM PRODUCT MIN MAX",
    "int8 uint8 int32 int64": "SUM PRODUCT MIN MAX BAND BOR BXOR",
    "bool": "PRODUCT MIN MAX BAND BOR BXOR",
}.items():
    for _name in _dtype.split():
        SCRIPTS[f"reductions_of_{_name}"] = partial(reductions, _name, _operators)


@script
def sums_of_booleans_and_complex_numbers():
    flags = torch.tensor([True, False, RANK == 1])
    numbers = torch.complex(own(500), own(500) * 2)
    return after(dist.all_reduce, flags)[0] != 0, after(dist.all_reduce, numbers)


@script
def averages():
    return after(dist.all_reduce, own(900) * 3, ReduceOp.AVG)


@script
def values_that_are_not_finite():
    tensor = own(900)
    tensor[RANK], tensor[700] = float("inf"), float("nan") if RANK else 1
    return after(dist.all_reduce, tensor)


@script
def sparse_sums():
    tensor = torch.sparse_coo_tensor([[RANK, 3, 3]], own(3, 2), (5, 2), check_invariants=True)
    return after(dist.all_reduce, tensor, async_op=True)


@script
def movements_of_every_type():
    return [
        [
            after(dist.broadcast, own(length, dtype=dtype), 2),
            after(dist.all_gather, parts(length, dtype=dtype), own(length, dtype=dtype)),
        ]
        for dtype in ("bool", "uint8", "bfloat16", "float64", "complex64")
        for length in (0, 3, 2000)
    ]


@script
def scalars():
    return after(dist.all_reduce, own()), after(dist.all_gather, parts(), own())


@script
def gathers_and_scatters():
    sources = list(own(SIZE, 500)) if RANK == 2 else None
    return [
        after(dist.gather, own(500), parts(500) if RANK == 1 else None, dst=1),
        after(dist.scatter, zeros(500), sources, group_src=2),
        after(dist.all_gather_into_tensor, zeros(SIZE * 2, 300), own(2, 300)),
        after(dist.reduce_scatter_tensor, zeros(2, 300), own(SIZE * 2, 300), ReduceOp.MAX),
        after(dist.reduce_scatter, zeros(500), list(own(SIZE, 500)))[0],
    ]


@script
def forms_named_single():
    need(dist, "all_gather_single")
    return [
        after(dist.all_gather_single, zeros(SIZE * 500), own(500)),
        after(dist.reduce_scatter_single, zeros(500), own(SIZE * 500)),
    ]


@doubtful
def gather_into_one_tensor():
    need(dist, "gather_single", "gather_into_tensor")
    return [
        after(gather, own(500), zeros(SIZE * 500) if RANK == 1 else None, dst=1)
        for gather in (dist.gather_single, dist.gather_into_tensor)
    ]


@script
def gather_in_place():
    whole = zeros(SIZE * 500)
    mine = whole.chunk(SIZE)[RANK].copy_(own(500))
    return after(dist.all_gather_into_tensor, whole, mine)


@script
def all_to_all_by_splits():
    uneven = zeros(RANK * SIZE, 90), own(sum(range(SIZE)), 90), [RANK] * SIZE, list(range(SIZE))
    return [
        after(dist.all_to_all_single, zeros(SIZE, 400), own(SIZE, 400)),
        after(dist.all_to_all_single, *uneven),
    ]


@doubtful
def all_to_all_by_lists():
    return after(dist.all_to_all, parts(400), list(own(SIZE, 400)))


@script
def coalesced_calls():
    rows = [[zeros(3), zeros(500)] for _ in range(SIZE)]
    results = [
        after(dist.all_reduce_coalesced, [torch.tensor([2.0**40]), own(900), own(2, 2)]),
        after(dist.all_gather_coalesced, rows, [own(3), own(500)]),
    ]
    for function, shapes in {
        dist.all_reduce: [[3], [900]],
        dist.all_gather_into_tensor: [[9, 3], [1500, 500]],
        dist.reduce_scatter_tensor: [[3, 9], [500, 1500]],
    }.items():
        calls = [[own(length) for length in lengths] for lengths in shapes]
        with c10d._coalescing_manager(async_ops=True) as manager:
            for tensors in calls:
                function(*tensors)
        manager.wait()
        results.append([tensors[0] for tensors in calls])
    return results


@script
def objects():
    mine, received = {"rank": RANK, "text": "é" * 1000 * RANK}, [None]
    if RANK == 0:
        dist.send_object_list([mine], 1)
        dist.send_object_list([mine], 2)
    source = RANK and dist.recv_object_list(received, 0)
    return [
        (source, received),
        after(dist.all_gather_object, [None] * SIZE, mine),
        after(dist.broadcast_object_list, [mine, RANK], 2),
        after(dist.gather_object, mine, [None] * SIZE if RANK == 0 else None),
        after(dist.scatter_object_list, [None], ["a", mine, None] if RANK == 1 else None, 1),
    ]


@script
def messages():
    first, second, ring = zeros(3), zeros(50_000), zeros(400)
    works = [dist.irecv(second, PREVIOUS, tag=2), dist.irecv(first, PREVIOUS, tag=1)]
    works += [dist.isend(own(3), NEXT, tag=1), dist.isend(own(50_000), NEXT, tag=2)]
    batch = [dist.P2POp(dist.isend, own(400), NEXT), dist.P2POp(dist.irecv, ring, PREVIOUS)]
    waited = [work.wait() for work in works + dist.batch_isend_irecv(batch)]
    senders = dist.send(own(2), 0) if RANK else sorted(dist.recv(zeros(2)) for _ in range(2))
    return waited, first, second.sum(), ring, senders, works[0]._source_rank()


@script
def a_barrier_ends_earlier_collectives():
    gathered = parts(50_000)
    dist.all_gather(gathered, own(50_000), async_op=True)
    dist.barrier(async_op=True).wait()
    return [part.sum() for part in gathered]


# Tensors


@script
def tensors_can_be_resized_afterwards():
    tensors = after(dist.all_gather_into_tensor, zeros(SIZE * 500), own(500))
    tensors += after(dist.all_reduce, own(500, dtype="bfloat16"))
    return [tensor.untyped_storage().resize_(0).nbytes() for tensor in tensors]


@script
def autograd_sees_no_change():
    weight = own(500).requires_grad_()
    square = weight.square().sum()
    dist.all_reduce(weight)
    dist.broadcast(weight, 0)
    square.backward()
    return weight._version, weight.grad, weight.grad_fn


@script
def inference_tensors():
    with torch.inference_mode():
        tensor = own(2, 500).T
        work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    return tensor


@script
def transposed_tensors():
    return [
        after(dist.all_reduce, own(30, 40).T),
        after(dist.broadcast, own(2, 3, 10, 10).to(memory_format=torch.channels_last), 1),
        after(dist.all_gather, [part.T for part in parts(30, 40)], own(30, 40).T),
    ]


@script
def tensors_with_gaps():
    whole = own(500, 2)
    dist.all_reduce(whole[:, 0])
    return whole


@doubtful
def conjugate_views():
    view = torch.complex(own(4), own(4) * 2).conj()
    return after(dist.group.WORLD.broadcast, view, 1), view.is_conj()


@doubtful
def negative_views():
    view = torch._neg_view(own(4))
    return after(dist.all_reduce, view), after(dist.all_gather, parts(4), view)


@doubtful
def expanded_inputs():
    return after(dist.all_gather, parts(4), own(1).expand(4))


@doubtful
def expanded_outputs():
    return after(dist.all_reduce, own(4)[:1].expand(4))


@script
def meta_tensors():
    import torch.distributed._tools.fake_collectives  # Older releases have meta kernels only here.

    return after(dist.all_reduce, torch.ones(3, device="meta"))[0].shape


@script
def results_of_functional_collectives_as_inputs():
    return after(dist.all_reduce, functional.all_reduce(own(500), "sum", dist.group.WORLD))


# Works


@script
def works_and_their_futures():
    def outcome(work):
        future = work.get_future()
        return work.wait(), work.is_completed(), future.done(), future.value(), work.result()

    return [
        outcome(dist.all_reduce(own(500), async_op=True)),
        outcome(dist.broadcast(own(500), 1, async_op=True)),
        outcome(dist.all_gather(parts(5), own(5), async_op=True)),
        outcome(dist.scatter(zeros(5), list(own(SIZE, 5)) if RANK == 0 else None, async_op=True)),
        outcome(dist.all_to_all_single(zeros(SIZE), own(SIZE), async_op=True)),
        outcome(dist.barrier(async_op=True)),
    ]


@script
def polling():
    work, deadline = dist.all_reduce(tensor := own(900), async_op=True), time.monotonic() + 30
    while not work.is_completed() and time.monotonic() < deadline:
        time.sleep(0.001)
    return work.is_completed(), work.is_success(), tensor


@script
def chained_futures():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    return dist.all_reduce(own(900), async_op=True).get_future().then(again).wait()


@doubtful
def futures_of_messages():
    works = [dist.isend(own(3), NEXT), dist.irecv(zeros(3), PREVIOUS)]
    for work in works:
        work.wait()
    return works[1].get_future().wait()


@doubtful
def the_sender_of_a_collective():
    work = dist.all_reduce(own(3), async_op=True)
    work.wait()
    return work._source_rank()


@script
def the_state_of_a_failed_work():
    with impatient_group("failed") as group:
        if RANK == 0:
            work = dist.all_reduce(own(3), group=group, async_op=True)
            failed = times_out(work.wait), times_out(work.get_future().wait)
            return failed, work.is_completed(), work.is_success()
        return None


# Timeouts


@script
def a_short_wait_leaves_the_call_running():
    tensor = own(900)
    if RANK == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert times_out(work.wait, timedelta(milliseconds=20))
    meet("short wait")
    (work if RANK == 0 else dist.all_reduce(tensor, async_op=True)).wait()
    return tensor


@script
def a_call_may_have_a_shorter_timeout():
    group = dist.new_group(timeout=LONG)
    outcome = RANK == 0 and times_out(after, group.allreduce, own(3), timeout=SHORT)
    meet("shorter")
    dist.destroy_process_group(group)
    return outcome


@script
def a_call_may_have_a_longer_timeout():
    with impatient_group("longer") as group:
        time.sleep(3 * SHORT.total_seconds() * (RANK == 0))
        return after(group.allreduce, own(3), timeout=LONG)


@script
def a_wait_may_give_a_message_longer():
    with impatient_group("message") as group:
        time.sleep(3 * SHORT.total_seconds() * (RANK == 0))
        if RANK == 2:
            return None
        tensor = own(3)
        (dist.irecv(tensor, 0, group) if RANK else dist.isend(tensor, 1, group)).wait(LONG)
        return tensor


@script
def a_wait_may_give_a_message_less():
    with impatient_group("receive") as group:
        return RANK == 0 and times_out(dist.irecv(zeros(3), 1, group).wait, SHORT)


def changed_timeout(change):
    group = dist.new_group(timeout=LONG)
    change(SHORT, group)
    outcome = RANK == 0 and times_out(dist.all_reduce, own(3), group=group)
    meet(change.__name__)
    timeout = group._get_backend(torch.device("cpu")).options._timeout
    dist.destroy_process_group(group)
    return outcome, timeout.total_seconds()


@script
def changing_a_timeout():
    need(dist, "set_timeout")
    return changed_timeout(dist.set_timeout)


@script
def changing_a_timeout_by_the_older_name():
    need(c10d, "_set_pg_timeout")
    return changed_timeout(c10d._set_pg_timeout)


@script
def monitored_barrier():
    return dist.monitored_barrier(timeout=LONG, wait_all_ranks=True)


@script
def a_group_names_who_missed_its_monitored_barrier():
    group = dist.new_group(timeout=LONG)
    group.monitored_barrier(LONG)
    try:
        if RANK == 0:
            group.monitored_barrier(SHORT, wait_all_ranks=True)
    except RuntimeError as error:
        return "Ranks 1, 2 failed to pass monitoredBarrier in 500 ms" in str(error)
    finally:
        meet("monitored")
        dist.destroy_process_group(group)


# Groups


@script
def facts_about_the_world():
    world, backend = dist.group.WORLD, dist.get_backend()
    before = world._get_sequence_number_for_group()
    dist.all_reduce(own(3))
    return [
        (dist.get_rank(), dist.get_world_size(), dist.is_initialized(), dist.get_pg_count() > 0),
        (world.rank(), world.size(), world.group_name, world.group_desc),
        (dist.is_backend_available(backend), f"cpu:{backend}" in dist.get_backend_config()),
        world._get_backend(torch.device("cpu")).name() == backend,
        world._get_sequence_number_for_group() - before,
        dist.get_default_backend_for_device("cpu"),
    ]


@script
def the_name_of_a_group():
    return dist.group.WORLD.name() == dist.get_backend()


@script
def the_backend_behind_a_group():
    need(dist, "get_backend_impl")
    backend = dist.get_backend_impl(device=torch.device("cpu"))
    return backend.rank(), after(backend.allreduce, [own(3)]), after(backend.barrier)


@script
def the_store_of_a_group():
    store = dist.group.WORLD.get_group_store()
    store.set(f"from {RANK}", str(RANK))
    return store.get(f"from {NEXT}").decode()


@script
def subgroups():
    pair = dist.new_group([2, 0], group_desc="pair")
    alone, _ = dist.new_subgroups(1)
    listed, _ = dist.new_subgroups_by_enumeration([[0], [1, 2]])
    results = [after(dist.all_reduce, own(900), group=each) for each in (pair, alone, listed)]
    local = dist.new_group([1] if RANK == 1 else [0, 2], use_local_synchronization=True)
    if RANK != 1:
        results += [after(dist.broadcast, own(3), 2, local), dist.get_process_group_ranks(pair)]
        results += [dist.get_group_rank(pair, 2), dist.get_global_rank(pair, 1), pair.group_desc]
    for group in (pair, alone, listed, local):
        dist.destroy_process_group(group)
    return results


@script
def a_group_named_by_its_device():
    group = dist.new_group(backend=f"cpu:{dist.get_backend()}")
    return after(dist.all_reduce, own(900), group=group), dist.destroy_process_group(group)


@script
def a_group_with_another_backend_for_another_device():
    group = dist.new_group(backend=f"cpu:{dist.get_backend()},cuda:gloo")
    devices = sorted(device.type for device in group._device_types)
    return devices, after(dist.all_reduce, own(900), group=group), dist.destroy_process_group(group)


@doubtful
def splitting():
    group = dist.split_group(split_ranks=[[0, 2], [1]])
    return after(dist.all_reduce, own(900), group=group), dist.destroy_process_group(group)


@doubtful
def shrinking():
    need(dist, "shrink_group")
    group = dist.new_group()
    return RANK == 2 or dist.shrink_group([2], group).size()


@script
def methods_of_a_group():
    group, is_root = dist.group.WORLD, RANK == 1
    at_root = after(group.reduce, own(500), root=1, op=ReduceOp.MIN, timeout=LONG)
    return [
        after(group.allreduce, own(500), op=ReduceOp.MAX, timeout=LONG),
        after(group.allreduce, [own(500)], ReduceOp.PRODUCT),
        after(group.allreduce, tensors=[own(500)], opts=dist.AllreduceOptions()),
        after(group.allreduce_coalesced, [own(3), own(500)]),
        at_root if is_root else None,
        after(group.broadcast, own(500), root=2, timeout=LONG),
        after(group.allgather, parts(500), own(500), timeout=LONG),
        after(group._allgather_base, zeros(SIZE * 5), own(5)),
        after(group.gather, parts(5) if is_root else [], own(5), root=1, timeout=LONG),
        after(group.scatter, zeros(5), list(own(SIZE, 5)) if is_root else [], root=1),
        after(group.reduce_scatter, zeros(5), list(own(SIZE, 5)), op=ReduceOp.MAX)[0],
        after(group._reduce_scatter_base, zeros(5), own(SIZE * 5)),
        after(group.alltoall_base, zeros(SIZE), own(SIZE), [], [], timeout=LONG),
        after(group.barrier, timeout=LONG),
    ]


@script
def several_tensors_from_each_rank():
    group, options = dist.group.WORLD, dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    return [
        after(group.allreduce, [own(500), own(500) * 2]),
        after(group.broadcast, [own(5), own(5) * 2], options),
        after(group.allgather, [parts(5) + parts(5), parts(5) + parts(5)], [own(5), own(5) * 2]),
    ]


# What is built on the collectives


@script
def functional_collectives():
    group, tensor = dist.group.WORLD, own(SIZE, 300)
    return [
        functional.all_reduce(tensor, "max", group),
        functional.all_reduce_coalesced([tensor, own(2)], "sum", group),
        functional.broadcast(tensor, 1, group),
        functional.all_gather_tensor(tensor, 1, group),
        functional.all_gather_into_tensor_coalesced([tensor, own(2)], group),
        functional.reduce_scatter_tensor(tensor, "sum", 0, group),
        functional.reduce_scatter_tensor_coalesced([tensor, own(SIZE)], "min", [0, 0], group),
        functional.all_to_all_single(tensor, None, None, group),
        functional.permute_tensor(own(500), [1, 2, 0], group),
    ]


def functional_operator(name, make_arguments, make_out=None):
    operators = torch.ops._c10d_functional
    need(operators, name)
    keywords = {"out": make_out()} if make_out else {}
    result = getattr(operators, name)(*make_arguments(), dist.group.WORLD.group_name, **keywords)
    return list(map(operators.wait_tensor, result if isinstance(result, list) else [result]))


for _name, _makers in {
    "all_reduce_": [lambda: (own(500), "sum")],
    "all_reduce_coalesced_": [lambda: ([own(500), own(2)], "max")],
    "broadcast_": [lambda: (own(500), 1)],
    "all_gather_into_tensor_out": [lambda: (own(500), SIZE), lambda: zeros(SIZE * 500)],
    "reduce_scatter_tensor_out": [lambda: (own(SIZE * 500), "max", SIZE), lambda: zeros(500)],
}.items():
    SCRIPTS[f"functional_{_name}"] = partial(functional_operator, _name, *_makers)


@script
def functional_messages():
    operators, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    need(operators, "batch_p2p_ops")
    tensors = [own(500), zeros(500), zeros(3)]
    started = operators.batch_p2p_ops(
        ["isend", "irecv"], [NEXT, PREVIOUS], [0, 0], tensors[:2], name
    )
    started += [
        operators.irecv(tensors[2], NEXT, 1, name),
        operators.isend(own(3), PREVIOUS, 1, name),
    ]
    for tensor in started:
        operators.wait_tensor(tensor)
    return tensors


@script
def functional_collectives_with_a_root():
    need(functional, "reduce", "gather", "scatter")
    group = dist.group.WORLD
    reduced = functional.reduce(own(500), 1, "sum", group) + 0
    gathered = functional.gather(own(500), 1, group) + 0
    return functional.scatter(own(SIZE * 5), 1, group), [reduced, gathered] if RANK == 1 else None


@script
def gradients_through_collectives():
    from torch.distributed.nn import functional as differentiable

    tensor = own(SIZE, 5).requires_grad_()
    total = differentiable.all_reduce(tensor, group=dist.group.WORLD).square().sum()
    total += functional.all_gather_tensor_autograd(tensor, 0, dist.group.WORLD).square().sum()
    total.backward()
    return tensor.grad


@script
def operators_called_directly():
    boxed = dist.group.WORLD.boxed()
    tensors, work = torch.ops.c10d.broadcast_([own(500)], boxed, 1, 0)
    work.wait()
    return tensors


@script
def distributed_tensors():
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    mesh = dist.init_device_mesh("cpu", (SIZE,))
    rows = distribute_tensor(own(7, 6), mesh, [Shard(0)])
    summed = type(rows).from_local(own(6, 6), mesh, [Partial()])
    return [
        each.redistribute(mesh, [placement]).to_local()
        for each in (rows, summed)
        for placement in (Replicate(), Shard(1))
    ]


@script
def counting_collectives():
    from torch.distributed.tensor.debug import CommDebugMode

    with CommDebugMode() as mode:
        results = [
            after(dist.all_reduce, own(5), ReduceOp.MAX),
            after(dist.broadcast, own(5), 1),
            after(dist.all_gather_into_tensor, zeros(SIZE), own(1)),
            functional.all_reduce(own(5), "sum", dist.group.WORLD) + 0,
        ]
    return results, sorted(map(str, mode.get_comm_counts().items()))


@script
def naming_calls_for_the_profiler():
    need(dist, "record_comm")
    with dist.record_comm("metrics"):
        return after(dist.all_reduce, own(5))


@script
def built_in_hooks():
    gradients = []
    for kind in (dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS):
        model = DistributedDataParallel(torch.nn.Linear(900, 1))
        model._register_builtin_comm_hook(kind)
        model(own(900) * 3).mul(3).backward()
        gradients.append(model.module.weight.grad.round())
    return gradients


@script
def whole_graphs():
    def step(tensor):
        dist.all_reduce(tensor, ReduceOp.MAX)
        dist.all_gather_into_tensor(whole := tensor.new_empty(SIZE * 5), tensor)
        return functional.all_reduce(whole, "sum", dist.group.WORLD) + 1

    torch.compiler.reset()
    return torch.compile(step, backend="aot_eager", fullgraph=True)(own(5))


# Arguments that every rank gets wrong in the same way, and ranks that disagree.


@doubtful
def a_shard_of_another_length():
    if torch.__version__ < (2, 13):
        raise AbsentError  # Gloo aborts the process.
    return after(dist.reduce_scatter_tensor, zeros(2), own(9))


def world():
    return dist.group.WORLD


def sparse():
    return own(3).to_sparse()


for _name, _call in {
    "no_tensor": lambda: dist.all_reduce([1.0]),
    "no_tensors": lambda: after(world().allreduce, []),
    "tensors_of_two_types": lambda: after(world().allreduce, [own(3), own(3, dtype="int32")]),
    "tensors_of_two_shapes": lambda: after(world().broadcast, [own(3), own(4)]),
    "an_operator_by_name": lambda: after(world().allreduce, own(3), "sum"),
    "an_unknown_keyword": lambda: after(world().allreduce, own(3), colour=1),
    "bitwise_floats": lambda: after(dist.all_reduce, own(3), ReduceOp.BAND),
    "complex_maxima": lambda: after(dist.all_reduce, own(3, dtype="complex64"), ReduceOp.MAX),
    "sparse_maxima": lambda: after(dist.all_reduce, sparse(), ReduceOp.MAX),
    "sparse_broadcasts": lambda: after(dist.broadcast, sparse(), 0),
    "float8_sums": lambda: after(dist.all_reduce, own(3, dtype="float8_e4m3fn")),
    "int16_sums": lambda: after(dist.all_reduce, own(3, dtype="int16")),
    "integer_averages": lambda: after(dist.all_reduce, own(3, dtype="int64") * 3, ReduceOp.AVG),
    "premultiplied_sums": lambda: after(dist.all_reduce, own(3), dist._make_nccl_premul_sum(2.0)),
    "a_root_outside_the_group": lambda: after(dist.broadcast, own(3), SIZE),
    "a_negative_root": lambda: after(world().reduce, own(3), -1),
    "too_few_parts": lambda: after(dist.all_gather, parts(3)[1:], own(3)),
    "parts_of_another_type": lambda: after(dist.all_gather, parts(3, dtype="int32"), own(3)),
    "parts_of_another_length": lambda: after(dist.all_gather, parts(4), own(3)),
    "parts_of_another_shape": lambda: after(dist.all_gather, parts(3, 2), own(6)),
    "parts_of_several_lengths": lambda: after(
        dist.all_gather, [zeros(rank + 1) for rank in range(SIZE)], own(RANK + 1)
    ),
    "an_output_of_another_length": lambda: after(dist.all_gather_into_tensor, zeros(8), own(3)),
    "rows_that_do_not_divide": lambda: after(dist.all_to_all_single, zeros(4), own(4)),
    "splits_that_do_not_add_up": lambda: after(
        dist.all_to_all_single, zeros(3), own(3), [1, 1, 1], [1, 1, 2]
    ),
    "coalesced_types_that_differ": lambda: after(
        dist.all_reduce_coalesced, [own(3), own(3, dtype="int64")]
    ),
    "a_negative_tag": lambda: dist.send(own(3), NEXT, tag=-1),
    "a_message_to_oneself": lambda: dist.send(own(3), RANK),
    "a_message_with_gaps": lambda: [
        work.wait() for work in (dist.isend(own(3, 2).T, NEXT), dist.irecv(zeros(6), PREVIOUS))
    ],
    "a_message_shorter_than_its_buffer": lambda: [
        work.wait() for work in (dist.isend(own(3), NEXT), dist.irecv(zeros(6), PREVIOUS))
    ],
    "types_that_differ_between_ranks": lambda: after(
        dist.broadcast, zeros(3, dtype="int32" if RANK else "float32"), 0
    ),
    "a_member_outside_the_world": lambda: dist.new_group([0, SIZE]),
    "a_timeout_in_seconds": lambda: dist.new_group(timeout=5),
    "unknown_options": lambda: dist.destroy_process_group(dist.new_group(pg_options={"hue": 1})),
}.items():
    SCRIPTS[_name] = _call
    REFUSED.add(_name)


def plain(value):
    if isinstance(value, torch.Tensor):
        dense = value.to_dense() if value.is_sparse else value.detach().clone()
        return f"{value.dtype} {list(value.shape)} {dense.tolist()}"
    return list(map(plain, value)) if isinstance(value, list | tuple) else repr(value)


def outcome(function):
    try:
        return {"returned": plain(function())}
    except AbsentError:
        return {"absent": True}
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        return {"raised": kinds, "trace": traceback.format_exc(limit=-3)}


def run(backend, name):
    """An error may leave the world broken, so the next script gets a new one."""
    faulthandler.dump_traceback_later(4 * LONG.total_seconds(), exit=True)
    store = dist.PrefixStore(f"{backend}/{name}", STORE)
    if not dist.is_initialized():
        dist.init_process_group(backend, store=store, rank=RANK, world_size=SIZE, timeout=LONG)
    start, result = time.monotonic(), outcome(SCRIPTS[name])
    print(f"{backend} {name} {time.monotonic() - start:.1f} s", flush=True)
    store.add("errors", int("raised" in result or name in REFUSED))
    meet(f"after {name}")
    if store.add("errors", 0):
        dist.destroy_process_group()
    return result


def main(folder, names):
    warnings.simplefilter("ignore")
    public = [name for name, value in vars(dist).items() if name[0] != "_" and callable(value)]
    report = {"functions": [name for name in public if inspect.isroutine(getattr(dist, name))]}
    # Gloo goes first, while nothing of ours has been loaded.
    for backend in ("gloo", "wiresum"):
        report[backend] = {name: run(backend, name) for name in names}
        if dist.is_initialized():
            dist.destroy_process_group()
    (folder / f"{RANK}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(SCRIPTS))
