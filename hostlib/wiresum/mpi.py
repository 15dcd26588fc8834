"""An mpi4py communicator whose common collectives go through the switches."""

import os
import secrets
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import numpy as np

from wiresum import _settings
from wiresum._communicator import Communicator, init
from wiresum._errors import InputError
from wiresum._tensors import BY_NAME, Array, Tensor
from wiresum._work import Work

try:
    from mpi4py import MPI
    from mpi4py.util import dtlib
except ModuleNotFoundError:
    raise InputError("wiresum.mpi needs mpi4py: pip install 'wiresum[mpi]'") from None

__all__ = ["IN_PLACE", "Comm", "wrap"]

IN_PLACE = MPI.IN_PLACE

_OPERATORS = ((MPI.SUM, "sum"), (MPI.PROD, "prod"), (MPI.MIN, "min"), (MPI.MAX, "max"))
_REDUCIBLE = BY_NAME.keys() - {"bool"}
_PROGRESS_SECONDS = 0.002


def wrap(comm: MPI.Intracomm = MPI.COMM_WORLD, *, exact: bool = False, **options: Any) -> "Comm":
    """Joins `comm`'s ranks in a job. They all call it; `options` are those of `wiresum.init`."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"wrap takes an mpi4py intracommunicator, not {comm!r}")
    if options.keys() & {"rank", "size"}:
        raise InputError("wrap takes the rank and size from the MPI communicator")
    # One program may wrap several communicators, so the launcher's name alone would clash.
    name = comm.bcast(f"{os.environ.get('WIRESUM_JOB') or 'mpi'}-{secrets.token_hex(4)}")
    wrapped = Comm(comm)
    wrapped.communicator = init(rank=comm.rank, size=comm.size, **{"job": name, **options})
    wrapped._exact = exact
    return wrapped


class Comm(MPI.Intracomm):
    """Made by `wrap`. Every call that is not defined here is MPI's own."""

    communicator: Communicator | None = None  # None in the copies that `Dup` makes.
    _exact = False

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:  # noqa: N802
        comm, name = self.communicator, _operator(op, recvbuf)
        if comm is None or name is None:
            return super().Allreduce(sendbuf, recvbuf, op)
        values = _filled(recvbuf, sendbuf)
        return self._finish(comm.iallreduce(values, name, exact=self._exact))

    def Reduce(  # noqa: N802
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0
    ) -> None:
        is_root = self.rank == root
        comm, name = self.communicator, _operator(op, recvbuf if is_root else sendbuf)
        if comm is None or name is None:
            return super().Reduce(sendbuf, recvbuf, op, root)
        values = _filled(recvbuf, sendbuf) if is_root else _elements(sendbuf)
        return self._finish(comm.ireduce(values, root, name, exact=self._exact))

    def Bcast(self, buf: Any, root: int = 0) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Bcast(buf, root)
        return self._finish(self.communicator.ibroadcast(_bytes(buf), root))

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Allgather(sendbuf, recvbuf)
        whole = _bytes(recvbuf, self.size)
        own = np.split(whole, self.size)[self.rank] if _in_place(sendbuf) else _bytes(sendbuf)
        return self._finish(self.communicator.iallgather(own, whole))

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Alltoall(sendbuf, recvbuf)
        received = _bytes(recvbuf, self.size)
        sent = received if _in_place(sendbuf) else _bytes(sendbuf, self.size)
        return self._finish(self.communicator.ialltoall(sent, received))

    def close(self) -> None:
        """Leaves the job. The MPI communicator that was wrapped lives on."""
        if self.communicator is not None:
            self.communicator.close()

    def Free(self) -> None:  # noqa: N802
        self.close()
        super().Free()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.communicator is not None:
            self.communicator.__exit__(kind, error, traceback)

    def _finish(self, work: Work[Any]) -> None:
        """A peer may be waiting for this rank's `Isend`, which moves only during MPI's calls."""
        assert self.communicator is not None
        try:
            while not work._settle(_PROGRESS_SECONDS):
                MPI.COMM_SELF.Iprobe()
        except BaseException:
            self.communicator._close_now()
            raise
        work.wait()


def _in_place(message: Any) -> bool:
    return message is None or message is IN_PLACE


def _operator(op: MPI.Op, message: Any) -> str | None:
    """None if only MPI can do this reduction. Every rank decides alike, as MPI's rules ensure."""
    name = next((name for known, name in _OPERATORS if op == known), None)
    dtype = _parse(message)[1] if name else None
    if dtype is None or dtype.name not in _REDUCIBLE or not dtype.isnative:
        return None
    return None if dtype.kind == "c" and name != "sum" else name


def _filled(recvbuf: Any, sendbuf: Any) -> Array:
    """The receiving buffer, holding this rank's contribution."""
    target = _elements(recvbuf)
    if not _in_place(sendbuf):
        source = _elements(sendbuf)
        if (source.size, source.dtype) != (target.size, target.dtype):
            raise InputError(
                f"the send buffer holds {source.size} x {source.dtype}, "
                f"but the receive buffer {target.size} x {target.dtype}"
            )
        if not target.flags.writeable:
            raise InputError("the receive buffer is read-only")
        target[...] = source
    return target


def _bytes(message: Any, blocks: int = 1) -> Array:
    return _elements(message, blocks).view(np.uint8)


def _elements(message: Any, blocks: int = 1) -> Array:
    """What a buffer specification covers, in memory order. Its count is that of one block."""
    array, dtype, count, offset = _parse(message)
    if dtype is None:
        raise InputError("derived datatypes are not supported; use the unwrapped communicator")
    if not array.flags.forc:
        raise InputError("the buffer is not contiguous")
    memory = array.reshape(-1, order="A").view(np.uint8)[offset * dtype.itemsize :]
    if count is None:
        count, left_over = divmod(memory.size, dtype.itemsize * blocks)
        if left_over:
            raise InputError(f"{memory.size} bytes do not make {blocks} equal blocks of {dtype}")
    length = count * blocks * dtype.itemsize
    if offset < 0 or not 0 <= length <= memory.size:
        raise InputError(f"the buffer has no {count * blocks} x {dtype} at displacement {offset}")
    return memory[:length].view(dtype)


def _parse(message: Any) -> tuple[Array, np.dtype[Any] | None, int | None, int]:
    """Reads `data` or `[data, count, displacement, datatype]`, any of the last three left out."""
    data, *rest = message if isinstance(message, list | tuple) else [message]
    data = np.empty(0, np.uint8) if data is None else data
    array = Tensor(data, writes=False, any_type=True).array
    dtype: np.dtype[Any] | None = array.dtype
    if rest and isinstance(rest[-1], MPI.Datatype | str):
        dtype = _dtype(rest.pop())
    if len(rest) == 1 and isinstance(rest[0], list | tuple):
        rest = list(rest[0])
    count, offset, *_ = *rest, None, None
    count = _settings.integer("a buffer's count", count)
    return array, dtype, count, _settings.whole("a buffer's displacement", offset or 0)


def _dtype(datatype: MPI.Datatype | str) -> np.dtype[Any] | None:
    if isinstance(datatype, str):
        with suppress(TypeError):
            return np.dtype(datatype)
        try:
            datatype = MPI.Datatype.fromcode(datatype)
        except ValueError:
            raise InputError(f"{datatype!r} is no type code of NumPy or mpi4py") from None
    return dtlib.to_numpy_dtype(datatype) if datatype.is_predefined else None
