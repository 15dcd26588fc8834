"""An mpi4py communicator whose common collectives go through the switches."""

import os
import secrets
from types import TracebackType
from typing import Any, Self

import numpy as np

from wiresum._calls.work import Work
from wiresum._communicator import Communicator, init
from wiresum._errors import InputError
from wiresum.common.elements import BY_NAME, Array

try:
    from mpi4py import MPI
except ModuleNotFoundError:
    raise InputError("wiresum.mpi needs mpi4py: pip install 'wiresum[mpi]'") from None

from wiresum.mpi._buffers import Buffer, is_in_place

__all__ = ["IN_PLACE", "Comm", "wrap"]

IN_PLACE = MPI.IN_PLACE

_OPERATORS = ((MPI.SUM, "sum"), (MPI.PROD, "prod"), (MPI.MIN, "min"), (MPI.MAX, "max"))
_REDUCIBLE = BY_NAME.keys() - {"bool"}
_PROGRESS_SECONDS = 0.002


def wrap(
    comm: MPI.Intracomm = MPI.COMM_WORLD, *, exact: bool | None = None, **options: Any
) -> "Comm":
    """Joins `comm`'s ranks in a job. They all call it; `options` are those of `wiresum.init`."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"wrap takes an mpi4py intracommunicator, not {comm!r}")
    if options.keys() & {"rank", "size"}:
        raise InputError("wrap takes the rank and size from the MPI communicator")
    # One program may wrap several communicators, so the launcher's name alone would clash.
    name = comm.bcast(f"{os.environ.get('WIRESUM_JOB') or 'mpi'}-{secrets.token_hex(4)}")
    wrapped = _WITH_TOPOLOGY.get(comm.topology, Comm)(comm)
    wrapped.communicator = init(rank=comm.rank, size=comm.size, **{"job": name, **options})
    wrapped._exact = exact
    wrapped._loopback = MPI.COMM_SELF.Dup()
    return wrapped


class Comm(MPI.Intracomm):
    """Made by `wrap`. Every call that is not defined here is MPI's own."""

    communicator: Communicator | None = None  # None in the copies that `Dup` makes.
    _exact: bool | None = None
    _loopback: MPI.Intracomm  # Our own, so that no receive of the program takes its messages.

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:  # noqa: N802
        if self.communicator is None or not (reduction := self._reduction(op, recvbuf)):
            return super().Allreduce(sendbuf, recvbuf, op)
        name, buffer = reduction
        values = self._filled(buffer, sendbuf)
        return self._finish(self.communicator.iallreduce(values, name, exact=self._exact), buffer)

    def Reduce(  # noqa: N802
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0
    ) -> None:
        is_root = self.rank == root
        own = recvbuf if is_root else sendbuf
        if self.communicator is None or not (reduction := self._reduction(op, own)):
            return super().Reduce(sendbuf, recvbuf, op, root)
        name, buffer = reduction
        values = self._filled(buffer, sendbuf) if is_root else buffer.elements()
        work = self.communicator.ireduce(values, _rank(root), name, exact=self._exact)
        return self._finish(work, buffer if is_root else None)

    def Bcast(self, buf: Any, root: int = 0) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Bcast(buf, root)
        buffer = Buffer(buf, self._loopback)
        work = self.communicator.ibroadcast(buffer.flat_bytes(), _rank(root))
        return self._finish(work, None if self.rank == root else buffer)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Allgather(sendbuf, recvbuf)
        buffer = Buffer(recvbuf, self._loopback, self.size)
        whole = buffer.flat_bytes()
        if is_in_place(sendbuf):
            own = np.split(whole, self.size)[self.rank]
        else:
            own = Buffer(sendbuf, self._loopback).flat_bytes()
        return self._finish(self.communicator.iallgather(own, whole), buffer)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:  # noqa: N802
        if self.communicator is None:
            return super().Alltoall(sendbuf, recvbuf)
        buffer = Buffer(recvbuf, self._loopback, self.size)
        sent = received = buffer.flat_bytes()
        if not is_in_place(sendbuf):
            sent = Buffer(sendbuf, self._loopback, self.size).flat_bytes()
        return self._finish(self.communicator.ialltoall(sent, received), buffer)

    def close(self) -> None:
        """Leaves the job. The MPI communicator that was wrapped lives on."""
        if self.communicator is not None:
            self.communicator.close()
            self._free_loopback()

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
            self._free_loopback()

    def _free_loopback(self) -> None:
        """Later calls get as far as the closed communicator's error."""
        loopback, self._loopback = self._loopback, MPI.COMM_SELF
        loopback.free()

    def _reduction(self, op: MPI.Op, specification: Any) -> tuple[str, Buffer] | None:
        """None if only MPI can do it. Ranks decide alike, as MPI has them give one op and type."""
        name = next((name for known, name in _OPERATORS if op == known), None)
        if name is None:
            return None
        buffer = Buffer(specification, self._loopback)
        dtype = buffer.dtype
        if dtype is None or dtype.name not in _REDUCIBLE or not dtype.isnative:
            return None
        return None if dtype.kind == "c" and name != "sum" else (name, buffer)

    def _filled(self, receiving: Buffer, sendbuf: Any) -> Array:
        """The receiving buffer's elements, holding this rank's contribution."""
        target = receiving.elements()
        if not is_in_place(sendbuf):
            source = Buffer(sendbuf, self._loopback).elements()
            if (source.size, source.dtype) != (target.size, target.dtype):
                raise InputError(
                    f"the send buffer holds {source.size} x {source.dtype}, "
                    f"but the receive buffer {target.size} x {target.dtype}"
                )
            if not target.flags.writeable:
                raise InputError("the receive buffer is read-only")
            target[...] = source
        return target

    def _finish(self, work: Work[Any], receiving: Buffer | None) -> None:
        """A peer may be waiting for this rank's `Isend`, which moves only during MPI's calls."""
        assert self.communicator is not None
        try:
            while not work._settle(_PROGRESS_SECONDS):
                MPI.COMM_SELF.Iprobe()
        except BaseException:
            self.communicator._close_now()
            raise
        work.wait()
        if receiving is not None:
            receiving.write_back()


def _rank(root: int) -> int:
    """mpi4py takes a bool as a number, and the library does not."""
    return int(root) if isinstance(root, bool) else root


class _Cartcomm(Comm, MPI.Cartcomm):
    pass


class _Graphcomm(Comm, MPI.Graphcomm):
    pass


class _Distgraphcomm(Comm, MPI.Distgraphcomm):
    pass


_WITH_TOPOLOGY = {MPI.CART: _Cartcomm, MPI.GRAPH: _Graphcomm, MPI.DIST_GRAPH: _Distgraphcomm}
