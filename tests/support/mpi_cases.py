"""One rank under mpirun: runs each case on MPI's communicator and on ours, and compares."""

import array
import ctypes
import json
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import wiresum.mpi

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LENGTH = 1200 * SIZE


def values(dtype="f4", length=LENGTH):
    """Small whole numbers, whose sums and products do not depend on their order."""
    return np.random.default_rng(RANK).integers(1, 5, length).astype(dtype)


def allreduce(dtype, op):
    def case(comm):
        sent, received = values(dtype), np.zeros(LENGTH, dtype)
        comm.Allreduce(sent, received, op=op)
        return sent, received

    return case


def in_place(call, **options):
    def case(comm):
        data = values()
        getattr(comm, call)(MPI.IN_PLACE, data, **options)
        return [data]

    return case


def reduce(comm):
    sent, received = values(), np.zeros(LENGTH, "f4")
    sent.flags.writeable = False
    comm.Reduce(sent, received if RANK == 1 else None, MPI.SUM, root=1)
    return sent, received


def reduce_in_place(comm):
    data = values("i8")
    comm.Reduce(*((MPI.IN_PLACE, data) if RANK == 0 else (data, None)), op=MPI.MAX)
    return [data]


def bcast(comm):
    data, text = np.asfortranarray(values().reshape(SIZE, -1)), bytearray([RANK] * 5)
    comm.Bcast(data if RANK == 1 else data.T, root=1)
    comm.Bcast([text, MPI.BYTE], root=SIZE - 1)
    return data, text


def allgather(comm):
    received = np.zeros((SIZE, LENGTH))
    comm.Allgather(values("f8"), received)
    return [received]


def alltoall(comm):
    received = np.zeros(LENGTH, "i2")
    comm.Alltoall(values("i2"), received)
    return [received]


def specifications(comm):
    outputs = [np.zeros(LENGTH, "f4") for _ in range(5)]
    comm.Allreduce([values(), 100, MPI.FLOAT], [outputs[0], 100, MPI.FLOAT])
    comm.Allreduce([values(), (90, 7), MPI.FLOAT], [outputs[1], 90, 3, "f"])
    comm.Allgather([values(), 10], [outputs[2], 10])
    comm.Alltoall([values(), 50, MPI.FLOAT], [outputs[3], 200, MPI.BYTE])
    comm.Allreduce([values().tobytes(), MPI.FLOAT], outputs[4])
    total = array.array("i", [0])
    comm.Allreduce(array.array("i", [RANK]), total)
    return [*outputs, total]


def maximum_with_location(comm):
    pairs = np.array([(RANK % 2, RANK)], "i4"), np.zeros((1, 2), "i4")
    comm.Allreduce([pairs[0], MPI.TWOINT], [pairs[1], MPI.TWOINT], MPI.MAXLOC)
    return pairs


def other_calls(comm):
    copy, total = comm.Dup(), values()
    copy.Allreduce(MPI.IN_PLACE, total)
    copy.Free()
    return total, comm.allgather(comm.Get_rank())


def send_in_progress(comm):
    """Rank 1 cannot make the collective until rank 0, which is inside it, has moved the message."""
    message, total = values(length=1 << 20), values()
    request = comm.Isend(message, 1) if RANK == 0 else MPI.REQUEST_NULL
    if RANK == 1:
        comm.Recv(message, 0)
    comm.Allreduce(MPI.IN_PLACE, total)
    request.Wait()
    return message, total


def codes_and_nothing(comm):
    data = values("c16")
    comm.Bcast([None, 0, "d"], root=0)
    comm.Allreduce(MPI.IN_PLACE, [data, "Zd"])
    return [data]


class OnlyDlpack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class OnlyCudaInterface:
    """Host memory, offered as a GPU's would be."""

    def __init__(self, data):
        self.data = data
        self.__cuda_array_interface__ = data.__array_interface__


def address(data):
    return data.ctypes.data


# Ways to give `count` doubles for each block of the array `x`.
DESCRIPTIONS = {
    "array": lambda x, count: x,
    "DLPack": lambda x, count: OnlyDlpack(x),
    "DLPack with a count": lambda x, count: (OnlyDlpack(x), np.int32(count)),
    "CUDA interface": lambda x, count: OnlyCudaInterface(x),
    "MPI.buffer": lambda x, count: [MPI.buffer(x), "d"],
    "bare address": lambda x, count: [MPI.buffer.fromaddress(address(x), 0), count, MPI.DOUBLE],
    "first element": lambda x, count: [x[:1], count, MPI.DOUBLE],
    "Nones": lambda x, count: [x, None, None, None],
    "ctypes": lambda x, count: (ctypes.c_double * x.size).from_buffer(x),
}
# A reduction takes these only with an operator of the program's own.
DERIVED_DESCRIPTIONS = {
    "contiguous": lambda x, count: [x, MPI.DOUBLE.Create_contiguous(count).Commit()],
    "backwards": lambda x, count: [
        x,
        1,
        MPI.DOUBLE.Create_indexed_block(1, range(count)[::-1]).Commit(),
    ],
    "interleaved": lambda x, count: [
        x,
        1,
        MPI.DOUBLE.Create_vector(count, 1, x.size // count).Create_resized(0, 8).Commit(),
    ],
    "BOTTOM": lambda x, count: [
        MPI.BOTTOM,
        1,
        MPI.DOUBLE.Create_hindexed([count], [address(x)]).Commit(),
    ],
}


def described(call, describe, in_place=False):
    """Rank 1 describes its buffers one way, and the others give plain arrays."""

    def case(comm):
        give = describe if RANK == 1 else DESCRIPTIONS["array"]
        count = LENGTH // SIZE if call.startswith("All") and call != "Allreduce" else LENGTH
        sent, received = values("f8", count if call == "Allgather" else LENGTH), -values("f8")
        sendbuf, recvbuf = give(sent, count), give(received, count)
        if call == "Bcast":
            comm.Bcast(buf=sendbuf, root=True)
            comm.Bcast(recvbuf, root=np.int64(0))
        elif call == "Reduce":
            comm.Reduce(sendbuf=sendbuf, recvbuf=None if RANK else recvbuf, op=MPI.MAX)
            comm.Reduce([MPI.IN_PLACE, "d"] if RANK == 1 else sendbuf, recvbuf, root=1)
        else:
            sendbuf = [MPI.IN_PLACE, MPI.DOUBLE] if in_place else sendbuf
            getattr(comm, call)(sendbuf=sendbuf, recvbuf=recvbuf)
        return sent, received

    return case


def dlpack_on_one_rank(dtype):
    def case(comm):
        data = values(dtype)
        comm.Allreduce(MPI.IN_PLACE, OnlyDlpack(data) if RANK == 1 else data)
        return [data]

    return case


def gaps_are_left_alone(comm):
    matrix, column = np.full((4, 4), RANK, "f8"), MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    comm.Bcast([matrix, 4] if RANK == 2 else [matrix, 1, column], root=2)
    comm.Bcast([matrix, 0, column])
    pairs = np.full(5 * MPI.SHORT_INT.extent, RANK, "u1")
    fields = MPI.Datatype.Create_struct([1, 1], [0, 4], [MPI.SHORT, MPI.INT]).Commit()
    comm.Bcast([pairs, (3, 1), MPI.SHORT_INT if RANK else fields], root=1)
    return matrix, pairs


def every_named_type(comm):
    named = {name: kind for name, kind in vars(MPI).items() if isinstance(kind, MPI.Datatype)}
    del named["FLOAT16_T"]  # Open MPI 4 names it, but cannot send it.
    outputs = []
    for kind in [kind for _, kind in sorted(named.items()) if kind] + [*"?cSUwp", "Zf", "S1"]:
        outputs.append(np.full(128, RANK, "u1"))
        comm.Bcast([outputs[-1], 2, kind], root=1)
    return outputs


def own_operator(comm):
    def add(source, target, datatype):
        np.frombuffer(target)[:] += np.frombuffer(source)

    data, pair = values("f8"), MPI.DOUBLE.Create_contiguous(2).Commit()
    comm.Allreduce([MPI.IN_PLACE, pair], [data, pair], MPI.Op.Create(add, commute=True))
    return [data]


def receive_from_self_in_progress(comm):
    """The copies that MPI makes for us must not land in it."""
    data, note = values(), np.zeros(LENGTH, "f4")
    request = MPI.COMM_SELF.Irecv(note)
    comm.Bcast(OnlyDlpack(data))
    MPI.COMM_SELF.Send(-data, 0)
    request.Wait()
    return data, note


CASES = {
    **{
        f"{call} of {name}{' in place' * in_place}": described(call, describe, in_place)
        for call in ("Allreduce", "Reduce", "Bcast", "Allgather", "Alltoall")
        for name, describe in (DESCRIPTIONS | DERIVED_DESCRIPTIONS).items()
        for in_place in ((False, True) if call.startswith("All") else (False,))
        if name in DESCRIPTIONS or "reduce" not in call.lower()
    },
    **{
        f"DLPack of {dtype}": dlpack_on_one_rank(dtype)
        for dtype in ("f4", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
    },
    **{
        f"Allreduce {dtype} {op}": allreduce(dtype, getattr(MPI, op))
        for dtype in ("f4", "f8", "i4", "i8", "u2")
        for op in ("SUM", "PROD", "MIN", "MAX")
    },
    "Allreduce c8 SUM": allreduce("c8", MPI.SUM),
    "Allreduce c16 PROD": allreduce("c16", MPI.PROD),
    "Allreduce i4 BXOR": allreduce("i4", MPI.BXOR),
    **{f"{call} in place": in_place(call) for call in ("Allreduce", "Allgather", "Alltoall")},
    **{
        case.__name__: case
        for case in (
            *(reduce, reduce_in_place, bcast, allgather, alltoall, specifications),
            *(maximum_with_location, other_calls, send_in_progress, codes_and_nothing),
            *(gaps_are_left_alone, every_named_type, own_operator, receive_from_self_in_progress),
        )
    },
}


def refusal(call, *arguments):
    try:
        call(*arguments)
    except wiresum.Error as error:
        return str(error)
    return None


def main():
    report = {"differing": [], "left to MPI": []}
    with wiresum.mpi.wrap(timeout=60) as comm:
        for name, case in CASES.items():
            before = comm.communicator.stats().bytes_sent
            if not all(map(np.array_equal, case(comm), case(WORLD))):
                report["differing"].append(name)
            if comm.communicator.stats().bytes_sent == before:
                report["left to MPI"].append(name)
        noise = np.random.default_rng(RANK).standard_normal(LENGTH, np.float32)
        ours, theirs = np.empty_like(noise), np.empty_like(noise)
        comm.Allreduce(noise, ours)
        WORLD.Allreduce(noise, theirs)
        report["float error"] = float(np.abs(ours - theirs).max())
        report["chunks in switch"] = comm.communicator.stats().chunks_in_switch
        halves = np.ones(4, "f2")
        comm.Allreduce(MPI.IN_PLACE, [halves, "f2"])
        report["sum of float16"] = halves.tolist()
        report["refusals"] = [
            refusal(comm.Allreduce, values(), values("f8")),
            refusal(comm.Bcast, values()[::2]),
            refusal(comm.Bcast, [values(), LENGTH + 1]),
            refusal(comm.Bcast, object()),
            refusal(comm.Allreduce, MPI.IN_PLACE, values(length=100 + RANK)),
            refusal(comm.Bcast, [values(), 1.5]),
            refusal(comm.Bcast, [values(), "nonsense"]),
            refusal(lambda: wiresum.mpi.wrap(WORLD, rank=0)),
        ]
        with wiresum.mpi.wrap(WORLD.Split(RANK % 2), timeout=60) as half:
            total = np.array([RANK])
            half.Allreduce(MPI.IN_PLACE, total)
            report["sum of half"] = int(total[0])
        with wiresum.mpi.wrap(WORLD.Create_cart([SIZE], [True]), timeout=60) as ring:
            total = np.array([ring.Shift(0, 1)[1] * RANK])
            ring.Allreduce(MPI.IN_PLACE, total)
            report["sum round the ring"] = int(total[0]), ring.communicator.stats().bytes_sent > 0
        with wiresum.mpi.wrap(exact=True, timeout=60) as exact:
            mixed = np.array([2e9] + [0.25] * LENGTH, "f4")
            exact.Allreduce(MPI.IN_PLACE, mixed)
            report["exact sum"] = float(mixed[1])
            report["sum of the library"] = float(exact.communicator.allreduce(mixed)[1])
        with wiresum.mpi.wrap(lanes=16, timeout=60) as narrow:
            mixed = np.array([1] + [2**-20] * 1000, "f4")
            narrow.Allreduce(MPI.IN_PLACE, mixed)
            report["sum in 16 bits"] = mixed[[1, -1]].tolist()
    with wiresum.init(timeout=60) as plain:
        report["found by init"] = [plain.rank, plain.size]
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
