"""One rank under mpirun: runs each case on MPI's communicator and on ours, and compares."""

import array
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


CASES = {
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
        report["refusals"] = [
            refusal(comm.Allreduce, values(), values("f8")),
            refusal(comm.Bcast, values()[::2]),
            refusal(comm.Bcast, [values(), LENGTH + 1]),
            refusal(comm.Bcast, [values(), 1, MPI.FLOAT.Create_vector(2, 1, 2).Commit()]),
            refusal(comm.Allreduce, MPI.IN_PLACE, values(length=100 + RANK)),
            refusal(comm.Bcast, [values(), 1.5]),
            refusal(comm.Bcast, [values(), "nonsense"]),
            refusal(lambda: wiresum.mpi.wrap(WORLD, rank=0)),
        ]
        with wiresum.mpi.wrap(WORLD.Split(RANK % 2), timeout=60) as half:
            total = np.array([RANK])
            half.Allreduce(MPI.IN_PLACE, total)
            report["sum of half"] = int(total[0])
    with wiresum.init(timeout=60) as plain:
        report["found by init"] = [plain.rank, plain.size]
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
