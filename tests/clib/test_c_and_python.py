"""The built library, called through ctypes as one rank of a job whose others are in Python.

The numbers and signatures are spelled out, since programs have them compiled in.
"""

import ctypes
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import wiresum
from wiresum.clib import LIB

SIZE, C_RANK, COUNT = 3, 1, 1001
TYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
TYPES += [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.longdouble]
TYPES += [np.complex64, np.complex128]
OPERATORS = {"sum": 101, "avg": 102, "min": 103, "max": 104, "prod": 105}
FLAGS = {0: {}, 1: {"exact": True}, 2: {"exact": False}, 4: {"lanes": 16}, 8: {"lanes": 8}}
COLLECTIVES = "barrier allreduce reduce reduce_scatter broadcast allgather alltoall gather scatter"


class MixedJob:
    def __init__(self, controller, pool, **options):
        self._pool = pool
        self._library = ctypes.CDLL(LIB / "libwiresum.so.1")
        self._library.wiresum_last_error.restype = ctypes.c_char_p
        # A name that looks like a number must stay text.
        job = {"controller": controller, "job": str(uuid.uuid4().int)[:9], "size": SIZE}
        job |= {"timeout": 60, "priority": 3, **options}
        words = [f"{name}={value}".encode() for name, value in (job | {"rank": C_RANK}).items()]
        joining = [pool.submit(wiresum.init, rank=rank, **job) for rank in (0, 2)]
        self._comm = ctypes.c_void_p()
        self._call("init", (ctypes.c_char_p * 9)(*words), ctypes.byref(self._comm))
        self._comms = [each.result() for each in joining]

    def call(self, python, name, *arguments):
        """Makes the call in C, and `python` on the other ranks. Returns what they returned."""
        calls = [self._pool.submit(python, comm) for comm in self._comms]
        self._call(name, self._comm, *map(as_c, arguments))
        return [call.result() for call in calls]

    def _call(self, name, *arguments):
        status = getattr(self._library, f"wiresum_{name}")(*arguments)
        assert status == 0, self._library.wiresum_last_error()


def as_c(argument):
    return ctypes.c_void_p(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument


@pytest.fixture(scope="module")
def job(fabric):
    with ThreadPoolExecutor(SIZE) as pool:
        job = MixedJob(fabric.controller, pool)
        yield job
        job.call(lambda comm: comm.close(), "close")


def rows(count, dtype=np.float32):
    return np.random.default_rng(count).uniform(0, 5, (SIZE, count)).astype(dtype)


def shape(count, dtype=np.float32):
    return ctypes.c_size_t(count), TYPES.index(dtype) + 1


@pytest.mark.parametrize(
    ("dtype", "op", "flags"),
    [(dtype, "sum", 0) for dtype in TYPES]
    + [(np.float32, op, 0) for op in OPERATORS if op != "sum"]
    + [(np.float32, "sum", flags) for flags in FLAGS if flags],
)
def test_allreduce_gives_the_bits_of_python(job, dtype, op, flags):
    x, out = rows(COUNT, dtype), np.zeros(COUNT, dtype)
    results = job.call(
        lambda comm: comm.allreduce(x[comm.rank].copy(), op, **FLAGS[flags]),
        *("allreduce", x[C_RANK], out, *shape(COUNT, dtype), OPERATORS[op], flags),
    )
    assert np.array_equal(out, results[0])
    assert np.array_equal(x, rows(COUNT, dtype))


def test_the_jobs_lanes_hold_unless_a_flag_says_otherwise(fabric):
    x, out, outcomes = rows(COUNT), np.zeros(COUNT, np.float32), set()
    with ThreadPoolExecutor(SIZE) as pool:
        job = MixedJob(fabric.controller, pool, lanes=16)
        for flags, same in {0: FLAGS[4], 1: FLAGS[1], 2: {"lanes": 32}, 6: FLAGS[4]}.items():
            results = job.call(
                lambda comm, same=same: comm.allreduce(x[comm.rank].copy(), **same),
                *("allreduce", x[C_RANK], out, *shape(COUNT), OPERATORS["sum"], flags),
            )
            assert np.array_equal(out, results[0])
            outcomes.add(out.tobytes())
        job.call(lambda comm: comm.close(), "close")
    assert len(outcomes) == 3


@pytest.mark.parametrize("count", [0, 5, COUNT])
@pytest.mark.parametrize("root", [0, C_RANK])
def test_the_other_collectives(job, count, root):
    x, wide = rows(count, np.int32), rows(SIZE * count, np.int32)
    parts, is_root = wide.reshape(SIZE, SIZE, count), root == C_RANK
    given = shape(count, np.int32)
    one, all_parts = np.zeros(count, np.int32), np.zeros((SIZE, count), np.int32)

    def own(comm, source=x):
        return source[comm.rank].copy()

    results = job.call(
        lambda comm: comm.reduce(own(comm), root),
        *("reduce", x[C_RANK], one if is_root else None, *given, 101, 0, root),
    )
    assert np.array_equal(one if is_root else results[0], x.sum(0))

    job.call(
        lambda comm: comm.reduce_scatter(own(comm, wide)),
        *("reduce_scatter", wide[C_RANK], one, *given, 101, 0),
    )
    assert np.array_equal(one, parts.sum(0)[C_RANK])

    one[:] = x[C_RANK]
    results = job.call(lambda comm: comm.broadcast(own(comm), root), "broadcast", one, *given, root)
    assert np.array_equal([one, *results], [x[root]] * SIZE)

    job.call(lambda comm: comm.allgather(own(comm)), "allgather", x[C_RANK], all_parts, *given)
    assert np.array_equal(all_parts, x)

    all_parts[:] = parts[C_RANK]
    results = job.call(
        lambda comm: comm.alltoall(own(comm, parts)), "alltoall", all_parts, all_parts, *given
    )
    assert np.array_equal([results[0], all_parts, results[1]], parts.swapaxes(0, 1))

    results = job.call(
        lambda comm: comm.gather(own(comm), root=root),
        *("gather", x[C_RANK], all_parts if is_root else None, *given, root),
    )
    assert np.array_equal(all_parts if is_root else results[0], x)

    results = job.call(
        lambda comm: comm.scatter(x, np.empty_like(one), root),
        *("scatter", x if is_root else None, one, *given, root),
    )
    assert np.array_equal([results[0], one, results[1]], x)
    job.call(lambda comm: comm.barrier(), "barrier")


def test_the_library_exports_its_functions_and_nothing_else():
    names = [prefix + name for name in COLLECTIVES.split() for prefix in ("", "i")]
    names += ["init", "subgroup", "close", "abort", "rank", "size", "counter"]
    names += ["done", "wait", "last_error"]
    listing = ["nm", "--dynamic", "--defined-only", "--format=posix", LIB / "libwiresum.so.1"]
    exported = {
        line.split()[0] for line in subprocess.check_output(listing, text=True).splitlines()
    }
    assert {name for name in exported if name[0] != "_"} == {f"wiresum_{name}" for name in names}
