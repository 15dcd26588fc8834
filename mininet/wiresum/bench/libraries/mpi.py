"""Open MPI, with a communicator for each of its algorithms."""

import ctypes
from functools import partial

from mpi4py import MPI

from wiresum import Error
from wiresum._tensors import Array
from wiresum.bench.libraries import Call, Library, Place, averaged

_OPERATORS = {"sum": MPI.SUM, "avg": MPI.SUM, "min": MPI.MIN, "max": MPI.MAX, "prod": MPI.PROD}
# In the order of Open MPI's `coll_tuned_COLLECTIVE_algorithm`.
_ALGORITHMS = {
    "allreduce": [
        "default",
        "linear",
        "reduce and broadcast",
        "recursive doubling",
        "ring",
        "segmented ring",
        "Rabenseifner",
    ],
}


class Adapter(Library):
    def __init__(self, place: Place) -> None:
        self._size = place.size
        self._comm = MPI.COMM_WORLD
        self._comms: dict[tuple[str, str], MPI.Intracomm] = {}
        # mpi4py does not wrap the tool interface, but has loaded the library that holds it.
        self._library = ctypes.CDLL(MPI.__file__)
        self._tool("init_thread", MPI.THREAD_SINGLE, ctypes.byref(ctypes.c_int()))

    def algorithms(self, collective: str) -> list[str]:
        return _ALGORITHMS.get(collective, [])

    def use(self, collective: str, algorithm: str) -> None:
        if (collective, algorithm) not in self._comms:
            number = _ALGORITHMS[collective].index(algorithm)
            self._set(f"coll_tuned_{collective}_algorithm", number)
            # A communicator keeps the algorithm that was set when it was made.
            self._comms[collective, algorithm] = MPI.COMM_WORLD.Dup()
        self._comm = self._comms[collective, algorithm]

    def allreduce(self, tensor: Array, op: str) -> Call:
        call = partial(self._comm.Allreduce, MPI.IN_PLACE, tensor, _OPERATORS[op])
        return averaged(call, tensor, self._size) if op == "avg" else call

    def barrier(self) -> None:
        self._comm.Barrier()

    def close(self) -> None:
        self._tool("finalize")
        MPI.Finalize()

    def _set(self, variable: str, value: int) -> None:
        index, count, handle = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
        self._tool("cvar_get_index", variable.encode(), ctypes.byref(index))
        self._tool("cvar_handle_alloc", index, None, ctypes.byref(handle), ctypes.byref(count))
        self._tool("cvar_write", handle, ctypes.byref(ctypes.c_int(value)))
        self._tool("cvar_handle_free", ctypes.byref(handle))

    def _tool(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, f"MPI_T_{function}")(*arguments):
            raise Error(f"MPI_T_{function} failed with status {status}: is this Open MPI?")
