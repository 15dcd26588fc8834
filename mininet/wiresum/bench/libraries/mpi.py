"""Open MPI, with a communicator for each of its algorithms."""

import ctypes
from functools import partial

import numpy as np
from mpi4py import MPI

from wiresum import Error
from wiresum.bench.libraries import Call, Library, Place
from wiresum.common.elements import Array

_OPERATORS = {"sum": MPI.SUM, "avg": MPI.SUM, "min": MPI.MIN, "max": MPI.MAX, "prod": MPI.PROD}
# Those worth trying, with their numbers in Open MPI's `coll_tuned_COLLECTIVE_algorithm`.
_ALGORITHMS = {
    "allreduce": {
        "linear": 1,
        "reduce and broadcast": 2,
        "recursive doubling": 3,
        "ring": 4,
        "segmented ring": 5,
        "Rabenseifner": 6,
    },
    "reduce": {"pipeline": 3, "Rabenseifner": 7},
    "reduce_scatter": {"recursive halving": 2, "ring": 3},
    "broadcast": {"pipeline": 3, "scatter and ring": 9},
    "allgather": {"recursive doubling": 3, "ring": 4},
    "alltoall": {"linear": 1, "pairwise": 2},
    "gather": {"linear": 1},
    "scatter": {"linear": 3},
}
_DEFAULT = "default"
_PIPELINE_SEGMENT_BYTES = 1 << 15  # Unless it is given a size, a pipeline has only one segment.
# For shared hosts. HAN is Open MPI's hierarchical component. The other is what programs write by
# hand: it reduces to each host's first rank, sums round a ring of those, and broadcasts.
_HAN, _LEADERS = "han", "ring of hosts"
_HAN_COLLECTIVES = ("reduce", "broadcast", "allgather")


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._place = place
        self._comm = MPI.COMM_WORLD
        self._comms: dict[tuple[str, str], MPI.Intracomm] = {}
        # mpi4py does not wrap the tool interface, but has loaded the library that holds it.
        self._library = ctypes.CDLL(MPI.__file__)
        self._tool("init_thread", MPI.THREAD_SINGLE, ctypes.byref(ctypes.c_int()))
        self._algorithm = ""
        self._host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        self._hosts: int = MPI.COMM_WORLD.allreduce(int(self._host.rank == 0))

    def algorithms(self, collective: str) -> list[str]:
        flat = [_DEFAULT, *_ALGORITHMS[collective]] if collective in _ALGORITHMS else []
        if self._hosts in (1, self._place.size):
            return flat
        if collective == "allreduce":
            return [*flat, _HAN, _LEADERS]
        return [*flat, _HAN] if collective in _HAN_COLLECTIVES else flat

    def use(self, collective: str, algorithm: str) -> None:
        if (collective, algorithm) not in self._comms:
            self._comms[collective, algorithm] = self._communicator(collective, algorithm)
        self._comm, self._algorithm = self._comms[collective, algorithm], algorithm

    def allreduce(self, tensor: Array, op: str) -> Call:
        if self._algorithm == _LEADERS:
            return self._averaging(partial(self._by_leaders, tensor, _OPERATORS[op]), tensor, op)
        call = partial(self._comm.Allreduce, self._input(tensor), tensor, _OPERATORS[op])
        return self._averaging(call, tensor, op)

    def reduce(self, tensor: Array, op: str) -> Call:
        source, target = (tensor, None) if self._place.rank else (self._input(tensor), tensor)
        call = partial(self._comm.Reduce, source, target, _OPERATORS[op])
        return self._averaging(call, tensor, op)

    def reduce_scatter(self, tensor: Array, op: str) -> Call:
        own = self._place.own(tensor)
        room = np.empty_like(own)  # In place, MPI would leave every rank's part at the front.

        def call() -> None:
            # Reduce_scatter_block would do, but it has no ring.
            self._comm.Reduce_scatter(tensor, room, [own.size] * self._place.size, _OPERATORS[op])
            own[:] = room

        return self._averaging(call, own, op)

    def broadcast(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.Bcast, tensor)

    def allgather(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.Allgather, MPI.IN_PLACE, tensor)

    def alltoall(self, tensor: Array, op: str) -> Call:
        return partial(self._comm.Alltoall, *np.split(tensor, 2))

    def gather(self, tensor: Array, op: str) -> Call:
        buffers = (self._place.own(tensor), None) if self._place.rank else (MPI.IN_PLACE, tensor)
        return partial(self._comm.Gather, *buffers)

    def scatter(self, tensor: Array, op: str) -> Call:
        buffers = (None, self._place.own(tensor)) if self._place.rank else (tensor, MPI.IN_PLACE)
        return partial(self._comm.Scatter, *buffers)

    def sendrecv(self, tensor: Array, op: str) -> Call:
        sent, room = np.split(tensor, 2)
        neighbour = self._place.neighbour
        return partial(MPI.COMM_WORLD.Sendrecv, sent, neighbour(1), 0, room, neighbour(-1))

    def barrier(self) -> None:
        MPI.COMM_WORLD.Barrier()

    def close(self) -> None:
        self._tool("finalize")
        MPI.Finalize()

    def _communicator(self, collective: str, algorithm: str) -> MPI.Intracomm:
        """A communicator keeps the algorithm that was set when it was made."""
        variable = f"coll_tuned_{'bcast' if collective == 'broadcast' else collective}_algorithm"
        tuned = "ring" if algorithm == _LEADERS else algorithm
        self._set(variable, _ALGORITHMS[collective].get(tuned, 0))
        if tuned == "pipeline":
            self._set(f"{variable}_segmentsize", _PIPELINE_SEGMENT_BYTES)
        if algorithm == _LEADERS:
            return MPI.Intracomm(MPI.COMM_WORLD.Split(min(self._host.rank, 1)))
        if algorithm == _HAN:
            return MPI.COMM_WORLD.Dup(MPI.Info.Create({"ompi_comm_coll_preference": algorithm}))
        return MPI.COMM_WORLD.Dup()

    def _input(self, tensor: Array) -> Array | MPI.InPlaceType:
        """In Open MPI 4.1, HAN crashes on a long reduction in place. The copy is not timed."""
        return tensor.copy() if self._algorithm == _HAN else MPI.IN_PLACE

    def _by_leaders(self, tensor: Array, op: MPI.Op) -> None:
        if self._host.rank:
            self._host.Reduce(tensor, None, op)
        else:
            self._host.Reduce(MPI.IN_PLACE, tensor, op)
            self._comm.Allreduce(MPI.IN_PLACE, tensor, op)
        self._host.Bcast(tensor)

    def _set(self, variable: str, value: int) -> None:
        index, count, handle = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
        self._tool("cvar_get_index", variable.encode(), ctypes.byref(index))
        self._tool("cvar_handle_alloc", index, None, ctypes.byref(handle), ctypes.byref(count))
        self._tool("cvar_write", handle, ctypes.byref(ctypes.c_int(value)))
        self._tool("cvar_handle_free", ctypes.byref(handle))

    def _tool(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"MPI_T_{function}")(*arguments):
            raise Error(f"MPI_T_{function} failed with status {status}: is this Open MPI?")
