import array
import ctypes

import numpy as np
import pytest
import torch

import wiresum


def numbered():
    return np.arange(6000, dtype=np.float32).reshape(20, 30, 10)


def unaligned():
    values = np.frombuffer(bytearray(24001), np.float32, offset=1).reshape(20, 30, 10)
    values[...] = numbered()
    return values


def strided(step):
    whole = np.zeros((20, 60, 10), np.float32)
    whole[:, ::step] = numbered()
    return whole[:, ::step]


LAYOUTS = {
    "fortran": lambda: np.asfortranarray(numbered()),
    "strided": lambda: strided(2),
    "reversed": lambda: strided(-2),
    "big-endian": lambda: numbered().astype(">f4"),
    "unaligned": unaligned,
    "torch": lambda: torch.from_numpy(numbered()),
    "torch-permuted": lambda: torch.from_numpy(np.asfortranarray(numbered())),
    "memoryview": lambda: memoryview(numbered()),
    "array": lambda: array.array("f", range(6000)),
    "ctypes": lambda: (ctypes.c_float * 6000)(*range(6000)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_rank_may_have_another_layout(three, layout):
    tensors = [LAYOUTS[layout](), numbered(), numbered()]
    results = three.each(lambda comm: comm.allreduce(tensors[comm.rank]))
    assert results[0] is tensors[0]
    for tensor in tensors:
        assert np.array_equal(np.asarray(tensor).ravel(), 3 * numbered().ravel())


def test_the_gaps_of_a_strided_tensor_are_left_alone(three):
    wholes = np.ones((3, 1000), np.int16)
    three.each(lambda comm: comm.allreduce(wholes[comm.rank, ::2]))
    assert wholes.tolist() == [[3, 1] * 500] * 3


@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1)])
def test_degenerate_shapes(three, shape):
    assert np.array_equal(three.allreduce([np.ones(shape)] * 3), np.full(shape, 3.0))


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(1000)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(40, 40, dtype=torch.bfloat16).t(),
        lambda: torch.nn.Parameter(torch.ones(1000)),
        lambda: torch.tensor(1),
        inference_tensor,
    ],
    ids=["bfloat16", "parameter", "scalar", "inference"],
)
def test_torch_tensors(three, make):
    assert all((result == 3).all() for result in three.each(lambda comm: comm.allreduce(make())))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_a_torch_tensor_can_still_be_resized_afterwards(three, dtype):
    def call(comm):
        own, whole = torch.ones(900, dtype=dtype)[100:], torch.zeros(3, 800, dtype=dtype)
        comm.allgather(comm.allreduce(own, "max"), whole)
        assert whole.all()
        return [tensor.untyped_storage().resize_(0).nbytes() for tensor in (own, whole)]

    assert three.each(call) == [[0, 0]] * 3


@pytest.mark.parametrize("is_listed", [False, True], ids=["transposed", "in a list"])
def test_a_storage_that_is_resized_during_its_call_is_named(three, is_listed):
    """Either way the engine works on a copy. Memory this large is unmapped when it is freed."""
    memory = torch.empty(10**7)

    def argument(values):
        return [torch.ones(1), values] if is_listed else values.view(2, 50).T

    work = three.comms[0].iallreduce(argument(memory[:100].fill_(1)))
    memory.untyped_storage().resize_(0)
    three.each(lambda comm: comm.rank and comm.allreduce(argument(torch.ones(100))))
    with pytest.raises(wiresum.InputError, match="resized before its call had ended"):
        work.wait()


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


def read_only():
    values = np.ones(4)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("tensor", "op", "cause"),
    [
        (read_only(), "sum", "read-only"),
        (b"abcd", "sum", "read-only"),
        ([1.0], "sum", "item 0 of the list.* not float"),
        (np.array(["a"]), "sum", "<U1"),
        (np.array([None]), "sum", "object"),
        (torch.ones(1).expand(5), "sum", "share memory"),
        (torch.ones(3, device="meta"), "sum", "on meta"),
        (torch.ones(3).to_sparse(), "sum", "sparse"),
        pytest.param(freed(), "sum", "storage has been freed", id="freed"),
        (torch.ones(3, dtype=torch.complex64).conj(), "sum", "conjugated"),
        (np.ones(3), "mean", "unknown operator 'mean'"),
        (np.ones(3, bool), "avg", "avg is not defined for bool"),
        (np.ones(3, complex), "max", "max is not defined for complex128"),
    ],
)
def test_bad_input_is_named_and_leaves_the_job_usable(three, tensor, op, cause):
    with pytest.raises(wiresum.InputError, match=cause):
        three.comms[0].allreduce(tensor, op)
    assert three.allreduce([np.ones(1)] * 3) == 3
