"""An mpi4py communicator whose common collectives go through the switches.

`wrap` joins the ranks of an MPI communicator in a wiresum job, and returns a `Comm` to use in its
place. That takes over `Allreduce`, `Reduce`, `Bcast`, `Allgather` and `Alltoall`, and leaves every
other call to MPI, so the rest of the program stays as it is.

    from mpi4py import MPI
    import wiresum.mpi

    with wiresum.mpi.wrap(MPI.COMM_WORLD) as comm:
        comm.Allreduce(MPI.IN_PLACE, gradient, op=MPI.SUM)
"""

from typing import Any, Self

import numpy as np

from wiresum import _arguments
from wiresum._calls.work import Work
from wiresum._communicator import DEFAULT_TIMEOUT, Communicator, init
from wiresum._errors import InputError
from wiresum._job import environment
from wiresum._job.meeting.mpi import in_communicator
from wiresum._job.meeting.party import Party
from wiresum._job.private_controller import named_or_private
from wiresum.common import mpi_rules
from wiresum.common.elements import Array

try:
    from mpi4py import MPI
except ModuleNotFoundError:
    raise InputError("wiresum.mpi needs mpi4py: pip install 'wiresum[mpi]'") from None

from wiresum.mpi._buffers import Buffer, is_in_place

__all__ = ["IN_PLACE", "Comm", "wrap"]

IN_PLACE = MPI.IN_PLACE

_OPERATORS = [(getattr(MPI, theirs), ours) for theirs, ours in mpi_rules.OPERATORS.items()]
_PROGRESS_SECONDS = 0.002


def wrap(
    comm: MPI.Intracomm = MPI.COMM_WORLD, *, exact: bool | None = None, **options: Any
) -> "Comm":
    """Joins the ranks of `comm` in a job, and returns a `Comm` to use instead. They all call it.

    Args:
        comm: An mpi4py intracommunicator. The result has the same handle and topology.
        exact: Whether the result's reductions add floats as floats. See `Communicator.allreduce`.
        **options: The other arguments of `wiresum.init`, except `rank` and `size`.

    Raises:
        wiresum.Error: As from `wiresum.init`.
    """
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"wrap takes an mpi4py intracommunicator, not {comm!r}")
    if options.keys() & {"rank", "size"}:
        raise InputError("wrap takes the rank and size from the MPI communicator")
    if options.get("lanes") is not None:
        _arguments.job_lanes(options["lanes"], exact)
    name = comm.bcast(mpi_rules.new_job_name())
    wrapped = _WITH_TOPOLOGY.get(comm.topology, Comm)(comm)
    named = environment.controller(options.get("controller"))
    timeout = _arguments.seconds("timeout", options.get("timeout", DEFAULT_TIMEOUT))
    party = Party(name, comm.rank, comm.size, timeout)
    with named_or_private(named, in_communicator(comm), party) as controller:
        options = {"job": name, **options, "controller": controller}
        wrapped.communicator = init(rank=comm.rank, size=comm.size, **options)
    wrapped._exact = exact
    wrapped._loopback = MPI.COMM_SELF.Dup()
    return wrapped


class Comm(MPI.Intracomm):
    """The `MPI.Intracomm` that `wrap` returns. Every call that is not defined here is MPI's own.

    A buffer is anything that mpi4py takes, and failures raise wiresum's errors. Communicators from
    `Dup` or `Split` use MPI alone until they are wrapped too.

    Attributes:
        communicator: The `wiresum.Communicator` underneath.
    """

    communicator: Communicator | None = None  # None in the copies that `Dup` makes.
    _exact: bool | None = None
    _loopback: MPI.Intracomm  # Our own, so that no receive of the program takes its messages.

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:  # noqa: N802
        """Reduces `sendbuf` over all ranks into `recvbuf`, which `IN_PLACE` makes the input too.

        SUM, PROD, MIN and MAX of numbers go through wiresum, and so does SUM of complex numbers.
        Any other operator or datatype is left to MPI.
        """
        if self.communicator is None or not (reduction := self._reduction(op, recvbuf)):
            return super().Allreduce(sendbuf, recvbuf, op)
        name, buffer = reduction
        values = self._filled(buffer, sendbuf)
        return self._finish(self.communicator.iallreduce(values, name, exact=self._exact), buffer)

    def Reduce(  # noqa: N802
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0
    ) -> None:
        """As `Allreduce`, but only `root` gets the result. The others ignore `recvbuf`."""
        is_root = self.rank == root
        own = recvbuf if is_root else sendbuf
        if self.communicator is None or not (reduction := self._reduction(op, own)):
            return super().Reduce(sendbuf, recvbuf, op, root)
        name, buffer = reduction
        values = self._filled(buffer, sendbuf) if is_root else buffer.elements()
        work = self.communicator.ireduce(values, _rank(root), name, exact=self._exact)
        return self._finish(work, buffer if is_root else None)

    def Bcast(self, buf: Any, root: int = 0) -> None:  # noqa: N802
        """Replaces `buf` with that of the rank `root`."""
        if self.communicator is None:
            return super().Bcast(buf, root)
        buffer = Buffer(buf, self._loopback)
        work = self.communicator.ibroadcast(buffer.flat_bytes(), _rank(root))
        return self._finish(work, None if self.rank == root else buffer)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:  # noqa: N802
        """Fills `recvbuf` with every rank's `sendbuf`, in rank order. It takes `IN_PLACE`."""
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
        """Sends block r of `sendbuf` to rank r, and receives block r of `recvbuf` from it.

        With `IN_PLACE`, the blocks that are sent come from `recvbuf`.
        """
        if self.communicator is None:
            return super().Alltoall(sendbuf, recvbuf)
        buffer = Buffer(recvbuf, self._loopback, self.size)
        sent = received = buffer.flat_bytes()
        if not is_in_place(sendbuf):
            sent = Buffer(sendbuf, self._loopback, self.size).flat_bytes()
        return self._finish(self.communicator.ialltoall(sent, received), buffer)

    def close(self) -> None:
        """Leaves the job, as a `with` block does. The wrapped MPI communicator stays usable."""
        if self.communicator is not None:
            self.communicator.close()
            self._free_loopback()

    def Free(self) -> None:  # noqa: N802
        """Leaves the job, and frees the MPI communicator that was wrapped."""
        self.close()
        super().Free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.communicator is not None:
            self.communicator.__exit__(kind)
            self._free_loopback()

    def _free_loopback(self) -> None:
        """COMM_SELF takes its place, so that a later call raises ClosedError and no MPI error."""
        loopback, self._loopback = self._loopback, MPI.COMM_SELF
        loopback.free()

    def _reduction(self, op: MPI.Op, specification: Any) -> tuple[str, Buffer] | None:
        """The operator's name and the buffer, or None if only MPI can do this reduction.

        All ranks decide alike, because MPI requires them to give the same operator and datatype.
        """
        name = next((name for known, name in _OPERATORS if op == known), None)
        if name is None:
            return None
        buffer = Buffer(specification, self._loopback)
        dtype = buffer.dtype
        if dtype is None or not dtype.isnative or not mpi_rules.can_reduce(dtype.name, name):
            return None
        return name, buffer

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
        """Waits for `work` and completes the buffer, calling MPI meanwhile.

        MPI moves a pending `Isend` only during its own calls, and a peer may be waiting for one.
        """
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
