import ml_dtypes
import numpy as np
import pytest
from greenlet import getcurrent

from support.ranks import Ranks
from wiresum import InputError, MismatchError
from wiresum._operators import fused
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Simulation

# The batch, each rank's rows, and whether the weights have the batch's axes.
SHAPES = [
    ((), 37, False),
    ((), 1, False),
    ((), 0, False),
    ((2,), 20, False),
    ((2, 3), 9, True),
    ((11,), 2, True),
    ((11, 2), 1, False),
]


def operands(size, batch, rows, batched, dtype):
    """Small whole numbers, so that every result is exact."""
    generator = np.random.default_rng(rows)
    lefts = generator.integers(-4, 5, (size, *batch, 24, rows)).astype(dtype).swapaxes(-1, -2)
    weights = generator.integers(-4, 5, (size, *(batch if batched else ()), 24, 50)).astype(dtype)
    return lefts, weights


def as_library(library, array):
    return array if library == "numpy" else pytest.importorskip("torch").from_numpy(array)


def check(ranks, batch, rows, batched, dtype="f4", library="numpy", **options):
    def each(call, lefts, weights):
        arguments = [[as_library(library, x[r]) for x in (lefts, weights)] for r in range(size)]
        results = ranks.each(lambda comm: getattr(comm, call)(*arguments[comm.rank], **options))
        assert type(results[0]) is type(arguments[0][0])
        return np.stack(results)

    size = ranks.size
    shards, weights = operands(size, batch, rows, batched, dtype)
    expected = np.stack([np.concatenate(shards, axis=-2) @ weight for weight in weights])
    np.testing.assert_array_equal(each("allgather_matmul", shards, weights), expected, strict=True)

    lefts, weights = operands(size, batch, size * rows, batched, dtype)
    total = sum(map(np.matmul, lefts, weights))
    expected = np.stack(np.split(total, size, axis=-2))
    scattered = each("matmul_reduce_scatter", lefts, weights)
    np.testing.assert_array_equal(scattered, expected, strict=True)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_results_are_those_of_the_two_steps(three, shape, library):
    check(three, *shape, library=library)


@pytest.mark.parametrize(("dtype", "pieces"), [("f8", 1), ("i4", 3), ("f2", 50)])
def test_other_types_and_numbers_of_pieces(three, dtype, pieces):
    check(three, (2,), 10, True, dtype, pieces=pieces)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("shape", "pieces"), [((38, 70), 1), ((38, 70), 2), ((2, 14, 70), 2), ((6, 5, 70), 2)], ids=str
)
def test_the_bits_are_those_of_one_tall_product_a_piece(three, library, shape, pieces):
    """BLAS rounds by a product's shape, so any other cut would change released results."""
    axis = 0 if shape[0] > shape[-2] else -2

    def cut(array):
        return [np.ascontiguousarray(piece) for piece in np.split(array, pieces, axis)]

    def run(comm):
        generator = np.random.default_rng(comm.rank)
        lefts = generator.standard_normal((comm.size, *shape), np.float32)
        weight = as_library(library, generator.standard_normal((shape[-1], 45), np.float32))

        def times_weight(by_rank):
            product = as_library(library, np.concatenate(by_rank, axis=-2)) @ weight
            return np.stack(np.split(np.asarray(product), comm.size, axis=-2))

        gathered = [times_weight(comm.allgather(piece)) for piece in cut(lefts[0])]
        wanted = np.concatenate(np.concatenate(gathered, axis + (axis == 0)), axis=-2)
        found = comm.allgather_matmul(as_library(library, lefts[0]), weight, pieces=pieces)
        np.testing.assert_array_equal(found, wanted)

        by_piece = zip(*map(cut, lefts), strict=True)
        sums = [comm.reduce_scatter(times_weight(piece))[0] for piece in by_piece]
        left = as_library(library, np.concatenate(lefts, axis=-2))
        found = comm.matmul_reduce_scatter(left, weight, pieces=pieces)
        np.testing.assert_array_equal(found, np.concatenate(sums, axis))

    three.each(run)


def test_autocast_reaches_a_product_that_could_be_made_in_place(three):
    torch = pytest.importorskip("torch")

    def run(comm):
        with torch.autocast("cpu", torch.bfloat16):
            return comm.allgather_matmul(torch.full((1, 1), 1.001), torch.ones(1, 1), pieces=1)

    assert [result.tolist() for result in three.each(run)] == [[[1.0]] * 3] * 3


def test_one_rank(fabric):
    with Ranks(fabric, 1) as alone:
        check(alone, (2,), 10, False)


@pytest.mark.parametrize("call", ["allgather_matmul", "matmul_reduce_scatter"])
def test_ranks_that_disagree_on_a_shape_stay_in_step(three, call):
    def program(comm):
        getattr(comm, call)(np.ones((3 + 30 * comm.rank, 4)), np.ones((4, 4)))

    assert [type(error) for error in three.errors(program)] == [MismatchError] * 3
    check(three, (), 5, False)


def simulate_gathering(monkeypatch, program, seconds_to_multiply):
    """Two ranks at 100 Mbit/s, whose products take as long as each rank is told."""
    multiply, workers, results = fused._multiply_into, {}, {}

    def slowly(*arguments):
        worker = workers[getcurrent()]
        worker.sleep(seconds_to_multiply[worker.rank])
        multiply(*arguments)

    def run(worker):
        workers[getcurrent()] = worker
        results[worker.rank] = program(worker)

    monkeypatch.setattr(fused, "_multiply_into", slowly)
    with Simulation(load_topology("star:2"), rate=100e6) as simulation:
        simulation.start_job("fused", ["h1", "h2"], run)
        assert simulation.run(until=60)
    return [results[rank] for rank in range(2)]


@pytest.mark.parametrize(("each_product", "most"), [(0.023, 1.17), (0.0, 1.03)])
def test_gathering_adds_little_to_the_slower_of_the_two_steps(monkeypatch, each_product, most):
    def program(worker):
        shard, start = np.ones((2048, 256), "f4"), worker.now
        worker.comm.allgather(shard)
        middle = worker.now
        worker.comm.allgather_matmul(shard, np.ones((256, 1), "f4"))
        return (worker.now - middle) / (middle - start)

    assert max(simulate_gathering(monkeypatch, program, [each_product] * 2)) < most


def test_ranks_that_gather_at_different_paces_stay_in_step_after_a_mismatch(monkeypatch):
    def program(worker):
        with pytest.raises(MismatchError, match="collective 4"):  # The first that differs.
            worker.comm.allgather_matmul(np.ones((16 + 2 * worker.rank, 4)), np.ones((4, 4)))
        return worker.comm.allreduce(np.ones(1)).item()

    assert simulate_gathering(monkeypatch, program, [0.0, 0.01]) == [2, 2]


@pytest.mark.parametrize(
    ("left", "weight", "options", "words"),
    [
        (np.ones((3, 4)), np.ones((5, 2)), {}, "cannot multiply shapes"),
        (np.ones(3), np.ones((3, 2)), {}, "cannot multiply shapes"),
        (np.ones((2, 3, 4)), np.ones((3, 4, 2)), {}, "cannot multiply shapes"),
        (np.ones((3, 4)), np.ones((4, 2), "f4"), {}, "types differ"),
        ([[1.0]], np.ones((1, 1)), {}, "not list and ndarray"),
        (np.ones((4, 4)), np.ones((4, 2)), {}, "4 rows cannot be scattered"),
        (np.ones((3, 4)), np.ones((4, 2)), {"pieces": 0}, "at least 1"),
        (np.ones((3, 4)), np.ones((4, 2)), {"op": "mean"}, "unknown operator"),
    ],
)
def test_bad_operands_are_refused(three, left, weight, options, words):
    with pytest.raises(InputError, match=words):
        three.comms[0].matmul_reduce_scatter(left, weight, **options)


def test_a_gradient_is_never_dropped_silently(three):
    weight = pytest.importorskip("torch").ones(2, 2, requires_grad=True)
    with pytest.raises(InputError, match="no gradients"):
        three.comms[0].allgather_matmul(weight.detach(), weight)


def test_bfloat16_and_a_subclass_keep_their_element_type(three):
    def run(comm):
        left, weight = np.ones((6, 4), ml_dtypes.bfloat16), np.ones((4, 5), ml_dtypes.bfloat16)
        gathered = comm.allgather_matmul(np.ones((2, 4)).view(np.matrix), np.ones((4, 5)))
        return comm.matmul_reduce_scatter(left, weight), gathered

    for scattered, gathered in three.each(run):
        assert (scattered.dtype, scattered.tolist()) == (ml_dtypes.bfloat16, [[12] * 5] * 2)
        assert gathered.tolist() == [[4] * 5] * 6
