"""One rank of a job on a device: `device_cases.py FOLDER DEVICE [CASE]...` writes FOLDER/RANK.json.

DEVICE is "cuda", or "late" for the stand-in. Most cases make the same call on the CPU, and want
the same bits.
"""

import contextlib
import faulthandler
import itertools
import json
import os
import sys
import traceback
from datetime import timedelta
from pathlib import Path
from unittest import mock

CASES, SLOW_CASES = {}, {}

if __name__ == "__main__":  # The tests import this only for the names of the cases.
    import pytest
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.nn.parallel import DistributedDataParallel

    IS_REAL = sys.argv[2] != "late"
    if not IS_REAL:
        import late_device

    import wiresum
    from wiresum._devices import copies, pieces, stager
    from wiresum.torch import ErrorFeedback, communicator, lanes16_hook

    RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    DEVICE = torch.device(sys.argv[2], 0)
    DRIVER = torch.get_device_module(DEVICE)


def case(function):
    CASES[function.__name__] = function
    return function


def slow_case(function):
    SLOW_CASES[function.__name__] = function
    return function


def own(*shape, dtype=None, seed=0):
    """Magnitudes differ between blocks, so that a cut inside one would change the rounding."""
    generator = torch.Generator().manual_seed(RANK + 100 * seed)
    scales = 10.0 ** torch.randint(-2, 2, shape, generator=generator)
    return (torch.randn(shape, generator=generator) * scales).to(dtype or torch.float32)


def busy(seconds=0.1):
    """Holds up the current stream, but not the host."""
    DRIVER._sleep(int(seconds * 1e9))


def bits(result):
    if isinstance(result, list | tuple):
        return [bits(each) for each in result]
    if result is None:
        return None
    flat = result.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return result.shape, result.dtype, flat.view(torch.uint8).numpy().tobytes()


def same_as_on_the_cpu(program):
    """`program` gets the function that puts a tensor where it should be."""
    found, expected = bits(program(lambda tensor: tensor.to(DEVICE))), bits(program(torch.clone))
    is_same = found == expected  # Spares a comparison of megabytes in the report.
    assert is_same


def small_pieces(length=12_000):
    return mock.patch.object(pieces, "PIECE_BYTES", length)


def every_call(put, length, dtype, seed):
    comm, root = communicator(), seed % SIZE
    uneven = [length * rank // 2 for rank in range(SIZE)]

    def new(*shape, dtype=dtype):
        return put(own(*shape, dtype=dtype, seed=seed))

    yield comm.allreduce(new(length))
    yield comm.allreduce(new(length), "max" if dtype.is_floating_point else "sum", exact=True)
    yield comm.allreduce([new(length), new(7), new(2, length)], "avg")
    yield comm.allreduce(new(length, 3)[:, 1] if RANK else new(length))
    yield comm.reduce(new(2, length).T, root)
    if dtype in (torch.float32, torch.bfloat16):
        residual = new(length, dtype=torch.float32)
        yield comm.allreduce(new(length), lanes=16, residual=residual), residual
        residual = new(length, dtype=torch.float32)
        yield comm.allreduce(new(length), lanes=8, residual=residual), residual
        yield comm.reduce_scatter(new(SIZE * length), lanes=8)
    yield comm.reduce_scatter(new(SIZE * length))
    yield comm.reduce_scatter([new(each) for each in uneven], op="avg")
    for part in (RANK, SIZE - 1):  # In place, and over another rank's part.
        whole = new(SIZE, length)
        yield comm.reduce_scatter(whole, whole[part])
        whole = new(SIZE, length)
        yield comm.allgather(whole[part], whole)
    yield comm.allgather(new(length))
    yield comm.allgather(new(uneven[RANK]), [new(each) for each in uneven])
    yield comm.broadcast([new(3, dtype=torch.int8), new(length), new(4, 4).T], root)
    whole = new(SIZE, length)
    yield comm.alltoall(whole, whole)
    yield comm.gather(new(length), root=root)
    yield comm.scatter(new(SIZE, length), new(length), root)
    receipt = comm.irecv(new(length, 2)[:, 0], tag=5)
    comm.send(new(length), (RANK + 1) % SIZE, tag=5)
    yield receipt.wait(), torch.tensor(receipt.source)


@case
def every_call_of_the_library_has_the_cpus_bits():
    dtypes = [torch.float32, torch.bfloat16, torch.int32, torch.complex64, torch.float16]
    for seed, dtype in enumerate(dtypes if IS_REAL else dtypes[:2]):
        length = torch.randint(3000, 20_000, (), generator=torch.Generator().manual_seed(seed))
        with small_pieces():
            for each in (int(length), seed):
                same_as_on_the_cpu(lambda put: list(every_call(put, each, dtype, seed)))  # noqa: B023


@case
def the_last_piece_is_never_short_enough_for_another_rule():
    with small_pieces(2 * 704 * 4):
        for length in (1409, 2 * 1408 + 1):
            same_as_on_the_cpu(lambda put: communicator().allreduce(put(own(length))))  # noqa: B023


@case
def every_call_of_the_backend_has_the_cpus_bits():
    def program(put):
        def parts(length):
            return [put(own(length, seed=rank)) for rank in range(SIZE)]

        results = [x := put(own(900)), y := put(own(900)), flags := put(own(9).int())]
        dist.all_reduce(x, dist.ReduceOp.AVG)
        dist.reduce(y, 1)
        dist.all_reduce(flags, dist.ReduceOp.BXOR)
        results += [gathered := parts(5), mine := put(own(5)), swapped := parts(4)]
        dist.all_gather(gathered, put(own(5)))
        dist.reduce_scatter(mine, parts(5))
        dist.all_to_all(swapped, parts(4))
        results += [sent := put(own(7)), received := put(own(7))]
        dist.broadcast(sent, 2)
        sending = dist.P2POp(dist.isend, put(own(7)), (RANK + 1) % SIZE)
        receiving = dist.P2POp(dist.irecv, received, (RANK - 1) % SIZE)
        for work in dist.batch_isend_irecv([sending, receiving]):
            work.wait()
        dist.barrier()
        dist.all_gather_object(names := [None] * SIZE, str(RANK))
        assert names == list(map(str, range(SIZE)))
        pair = dist.new_group([0, 1])
        if RANK < 2:
            dist.all_reduce(x, group=pair)
        return results

    same_as_on_the_cpu(program)


def sum_of_late_values():
    """Right only if the call waits for the stream, and its copies each way have landed."""
    side = DRIVER.Stream()
    expected = communicator().allreduce(own(900_000) + 1)
    tensor = own(900_000).to(DEVICE)
    with DRIVER.stream(side):
        busy()
        tensor += 1
        work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    is_right = torch.equal(tensor.cpu(), expected)
    DRIVER.synchronize()
    return is_right


@case
def a_call_follows_the_work_on_its_stream():
    assert sum_of_late_values()


@case
def a_result_that_pytorch_finishes_is_there_for_every_stream():
    flags = torch.full((9,), 1 << RANK).to(DEVICE)
    work = dist.all_reduce(flags, dist.ReduceOp.BOR, async_op=True)
    with DRIVER.stream(DRIVER.Stream()):
        work.wait()
    assert flags.cpu().eq((1 << SIZE) - 1).all()


@case
def removing_any_wait_gives_a_wrong_sum():
    @contextlib.contextmanager
    def unawaited(device):
        with torch.inference_mode(), DRIVER.stream(copies._copy_stream(device)):
            busy(0.05)
            yield

    def write_back(self):
        with mock.patch.object(stager, "copying", unawaited):
            unpatched(self)

    def copy_out(*arguments, copy_out=stager._copy_out, **keywords):
        with mock.patch.object(stager, "copying", unawaited):
            return copy_out(*arguments, **keywords)

    unpatched = stager._CopyBack.write_back
    for owner, name, replacement in [
        (stager.Stager, "_await_stream", lambda self, staged: None),
        (stager, "_copy_out", copy_out),
        (stager._CopyBack, "write_back", write_back),
    ]:
        with mock.patch.object(owner, name, replacement):
            # A rank that the machine holds up for long enough may be right by luck.
            outcomes = [sum_of_late_values() for _ in range(3)]
        assert not all(outcomes), name
        communicator().allreduce(torch.zeros(900_000).to(DEVICE))


@case
def a_call_returns_before_its_stream_has_reached_it():
    tensor = own(900).to(DEVICE)
    busy(1)
    reached = DRIVER.current_stream().record_event()
    work = dist.all_reduce(tensor, async_op=True)
    assert not reached.query()
    assert not work.is_completed()
    work.wait()


@case
def memory_that_the_program_drops_is_not_reused_early():
    def program(put):
        out = put(torch.zeros(SIZE, 5000))
        busy()
        work = dist.all_gather_into_tensor(out, put(own(1, 5000)) * 2, async_op=True)
        scribbles = [out.new_full((1, 5000), 7.0) for _ in range(8)]
        work.wait()
        return out, scribbles

    same_as_on_the_cpu(program)


@case
def a_sparse_sum_has_the_cpus_bits_and_goes_before_later_calls():
    def program(put):
        rows = torch.arange(900 * RANK)[None] * (RANK + 1) % 1500  # Some twice, and none on rank 0.
        parts = put(rows), put(own(900 * RANK, 4))
        table = torch.sparse_coo_tensor(*parts, (1500, 4), check_invariants=False)
        dense, before = put(own(50)), communicator().collectives_started
        busy()
        for work in [dist.all_reduce(each, async_op=True) for each in (table, dense)]:
            work.wait()
        assert communicator().collectives_started == before + 2
        assert (table.device, table._nnz(), table.is_coalesced()) == (dense.device, 1000, True)
        with pytest.raises(wiresum.InputError, match=r"sparse_coo; only dense"):
            communicator().allreduce(table)
        return table.indices(), table.values(), dense

    with small_pieces():
        same_as_on_the_cpu(program)


@case
def calls_keep_their_order_across_host_and_device():
    def program(put):
        comm, tensor = communicator(), put(own(8000))
        before = comm.collectives_started
        busy()
        works = [comm.iallreduce(tensor), comm.iallreduce(own(50)), comm.ibarrier()]
        assert comm.collectives_started == before + 3
        works += [comm.iallreduce(tensor), comm.iallgather(tensor)]
        comm.barrier()
        assert all(work.done() for work in works)
        assert comm.collectives_started == before + 6
        return [work.wait() for work in works]

    with small_pieces():
        same_as_on_the_cpu(program)


@case
def a_message_passes_collectives_that_wait_for_its_receiver():
    comm, tensors = communicator(), [torch.ones(500).to(DEVICE) for _ in range(8)]
    if RANK == 1:
        assert comm.recv(torch.zeros(3), 0).eq(4).all()
    works = list(map(comm.iallreduce, tensors))
    if RANK == 0:
        comm.send(torch.full((3,), 4.0).to(DEVICE), 1)
    assert all(work.wait().cpu().eq(SIZE).all() for work in works)


@case
def a_futures_callback_comes_before_whoever_waits():
    def doubled(done):
        busy()
        return done.value()[0].mul_(2)

    tensor = torch.ones(900).to(DEVICE)
    with DRIVER.stream(DRIVER.Stream()) if IS_REAL else contextlib.nullcontext():
        result = dist.all_reduce(tensor, async_op=True).get_future().then(doubled).wait()
        assert result.cpu().eq(2 * SIZE).all()


@case
def our_threads_and_a_futures_callback_are_on_the_tensors_device():
    tensor = torch.ones(900).to(DEVICE)
    busy()
    future = dist.all_reduce(tensor, async_op=True).get_future()
    assert future.then(lambda _: DRIVER.current_device()).wait() == DEVICE.index
    assert IS_REAL or not late_device.stray_threads


@case
def a_wait_after_ctrl_c_still_brings_the_result():
    work = communicator().iallreduce(torch.ones(900, 2).to(DEVICE)[:, 0])
    interrupt = mock.patch.object(pieces.Layout, "unpack", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        work.wait()
    assert work.wait().cpu().eq(SIZE).all()


@case
def pinned_memory_is_bounded_and_comes_back():
    large = torch.ones(2 * copies.SLAB_BYTES if IS_REAL else copies.SLAB_BYTES // 3).to(DEVICE)
    tensors = [large, large + 0, *(torch.ones(9).to(DEVICE) for _ in range(12))]
    works = [communicator().iallreduce(tensor) for tensor in tensors]
    assert all(work.wait().eq(SIZE).all() for work in works)
    assert len(copies._free_slabs) == copies.SLABS
    if not IS_REAL:
        assert 0 < late_device.pinned_bytes <= copies.SLABS * copies.SLAB_BYTES


@case
def results_come_back_while_later_pieces_are_still_to_leave():
    order = []

    def noting(name):
        copy = getattr(copies.DeviceBytes, name)
        return mock.patch.object(
            copies.DeviceBytes, name, lambda *arguments: (order.append(name), copy(*arguments))
        )

    with small_pieces(), noting("copy_to"), noting("copy_from"):
        communicator().allreduce(torch.ones(28_000).to(DEVICE))
    assert order.count("copy_to") == order.count("copy_from") == 10
    on_the_host = itertools.accumulate(1 if name == "copy_to" else -1 for name in order)
    assert max(on_the_host) <= 4


@case
def ranks_that_disagree_change_no_tensor_and_go_on():
    comm = communicator()
    with small_pieces():
        for length in (9, 9000):
            tensor = torch.ones(length + RANK).to(DEVICE)
            with pytest.raises(
                wiresum.MismatchError, match=f"rank 1 called allreduce.{length + 1}"
            ):
                comm.allreduce(tensor)
            assert tensor.eq(1).all()
        with pytest.raises(wiresum.MismatchError, match=r"rank 0 called [^;]*on a device"):
            comm.allreduce(torch.ones(9000).to("cpu" if RANK else DEVICE))
        assert comm.allreduce(torch.ones(900).to("cpu" if RANK else DEVICE)).eq(SIZE).all()


@case
def bad_input_is_refused_at_the_call():
    comm, tensor = communicator(), torch.ones(SIZE).to(DEVICE)
    with pytest.raises(wiresum.InputError, match=f"one device, not on cpu and {DEVICE}"):
        comm.allgather(tensor, torch.ones(SIZE, SIZE))
    with pytest.raises(wiresum.InputError, match="different devices"):
        comm.allreduce([tensor, torch.ones(3)])
    with pytest.raises(wiresum.InputError, match="share memory"):
        comm.allreduce(tensor.expand(2, SIZE))
    if IS_REAL:
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            tensor += 1
            with pytest.raises(wiresum.InputError, match="graph"):
                comm.allreduce(tensor)
    assert comm.allreduce(tensor).eq(SIZE).all()


@case
def a_device_that_never_gets_to_the_call_is_named():
    comm = communicator().subgroup(range(SIZE), timeout=30)
    tensor = torch.ones(900).to(DEVICE)
    comm.allreduce(tensor)
    if RANK == 0:
        busy(2)
        comm._set_timeout(0.2)
    with pytest.raises(wiresum.Error, match=f"0.2 s for {DEVICE}" if RANK == 0 else "rank 0"):
        comm.allreduce(tensor)
    with comm.shrink(timeout=30) as again:
        again._set_timeout(30)
        assert (again.gone, again.last_completed) == ((), 1)
        assert again.allreduce(tensor).eq(SIZE * SIZE).all()


@case
def the_fused_products_run_there():
    def program(put):
        # Whole numbers add up alike in any order, but the sign of a zero would not.
        comm = communicator()
        operands = [put(own(*shape).round().abs()) for shape in ((SIZE * 8, 6), (6, 4))]
        return comm.allgather_matmul(*operands), comm.matmul_reduce_scatter(*operands)

    same_as_on_the_cpu(program)


def losses(wrap, device):
    torch.manual_seed(0)
    layers = nn.Linear(30, 200), nn.Tanh(), nn.Linear(200, 50), nn.Linear(50, 3)
    model = wrap(nn.Sequential(*layers).to(device), device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    found = []
    for _ in range(4):
        optimizer.zero_grad()
        loss = (model(own(8, 30).clamp(-2, 2).to(device)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    assert found[-1] < found[0]
    return found


def follows_the_cpu(wrap, tolerance=1e-4):
    """A GPU rounds its products differently. The stand-in does not."""
    with small_pieces():
        found, expected = losses(wrap, DEVICE), losses(wrap, torch.device("cpu"))
    assert found == (pytest.approx(expected, rel=tolerance) if IS_REAL else expected)


@case
def ddp_follows_its_cpu_losses():
    follows_the_cpu(lambda model, _: DistributedDataParallel(model, bucket_cap_mb=0.01))


@case
def the_jobs_lanes_reach_whole_and_cut_tensors():
    with communicator().subgroup(range(SIZE), lanes=16) as comm, small_pieces():
        for length, call in itertools.product((900, 9000), (comm.allreduce, comm.reduce_scatter)):
            found = call(own(SIZE * length).to(DEVICE))
            is_same = bits(found) == bits(call(own(SIZE * length), lanes=16))
            assert is_same


@case
def ddp_with_sixteen_bit_lanes_follows_its_cpu_losses():
    def hooked(model, _):
        model = DistributedDataParallel(model, bucket_cap_mb=0.01)
        model.register_comm_hook(ErrorFeedback(), lanes16_hook)
        return model

    follows_the_cpu(hooked, 1e-3)


@case
def fsdp2_follows_its_cpu_losses():
    from torch.distributed.fsdp import fully_shard

    def sharded(model, device):
        mesh = dist.DeviceMesh.from_group(dist.group.WORLD, device.type)
        for part in (model[0], model[2], model):
            fully_shard(part, mesh=mesh)
        return model

    follows_the_cpu(sharded)


def gathers_beside_backward_work(is_asynchronous):
    """How many of FSDP2's allgathers end while the device has a layer's backward pass to do."""
    from torch.distributed.fsdp import fully_shard

    from wiresum.torch._work import Pending

    overlapping = []

    def work_on_layer(_gradient):
        # On a rank that was held up the gather is done already, but nothing has waited for it.
        is_ahead = not all(call.args[0].is_claimed for call in started.call_args_list)
        busy(1 if IS_REAL else 30)  # The stand-in cuts it short for the layer's first result.
        finished = DRIVER.current_stream().record_event()
        for work in communicator()._backlog.works():
            work.wait()
        overlapping.append(is_ahead and not finished.query())

    def watch(_layer, _inputs, output):
        output.register_hook(work_on_layer)

    def sharded(model, device):
        mesh = dist.DeviceMesh.from_group(dist.group.WORLD, device.type)
        layers = [model[0], model[2], model[3]]
        for part in (*layers, model):
            fully_shard(part, mesh=mesh)
        if is_asynchronous:  # As docs/gpu.md has it.
            model._set_unshard_async_op(True)
            for earlier, later in itertools.pairwise(layers):
                earlier.set_modules_to_forward_prefetch([later])
        for layer in layers if device == DEVICE else ():
            layer.register_forward_hook(watch)
        return model

    with mock.patch.object(
        Pending, "__init__", autospec=True, side_effect=Pending.__init__
    ) as started:
        follows_the_cpu(sharded)
    return sum(overlapping)


@slow_case
def fsdp2_gathers_beside_its_backward_pass_only_if_asynchronous():
    assert gathers_beside_backward_work(is_asynchronous=False) == 0
    # Each of four steps gathers two layers ahead.
    assert (seen := gathers_beside_backward_work(is_asynchronous=True)) == 8, seen


@case
def a_device_that_is_named_for_another_backend_never_reaches_ours():
    other = "nccl" if IS_REAL else "gloo"
    group = dist.new_group(backend=f"cpu:wiresum,{DEVICE.type}:{other}")
    dist.all_reduce(on_host := torch.ones(900), group=group)
    assert on_host.eq(SIZE).all()
    with contextlib.suppress(RuntimeError):  # Gloo lacks the stand-in, and PyTorch may not mix.
        dist.all_reduce(torch.ones(900).to(DEVICE), group=group)
    assert communicator(group).collectives_started == 1


def main(folder):
    store = dist.FileStore(str(folder / "store"), SIZE)
    place = {"store": store, "rank": RANK, "world_size": SIZE, "device_id": DEVICE}
    dist.init_process_group("wiresum", timeout=timedelta(seconds=40), **place)
    outcomes = {}
    for name in sys.argv[3:] or CASES:
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            (CASES | SLOW_CASES)[name]()
            outcomes[name] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        (folder / f"{RANK}.json").write_text(json.dumps(outcomes))
    dist.all_reduce(torch.ones(9).to(DEVICE), async_op=True)  # Left for the exit to deal with.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
