"""Presents one of mpi4py's buffer specifications as the bytes that MPI would send.

Ranks may describe the same data differently, so how a rank describes it must not decide whether a
call goes through the fabric. What is not a run of plain elements in host memory is therefore copied
to one and back. MPI makes those copies, by a message to this process itself.
"""

import array
import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import dtlib

from wiresum._calls.tensors import host_array
from wiresum._errors import InputError
from wiresum.common.elements import BY_NAME, Array

_NUMBER_CODES = (*"fdeEgFDG", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", *"bhilqpnBHILQPN")
_PIECE_BYTES = 1 << 30  # Before version 4, MPI counts in 32 bits.


def is_in_place(specification: Any) -> bool:
    if isinstance(specification, list | tuple) and specification:
        return specification[0] is MPI.IN_PLACE
    return specification is None or specification is MPI.IN_PLACE


class Buffer:
    """`data` or `[data, count, displacement, datatype]`, any of the last three left out.

    The count is that of one of `blocks` equal blocks. `loopback` holds only this process.
    """

    def __init__(self, specification: Any, loopback: MPI.Intracomm, blocks: int = 1) -> None:
        self._data, count, self._offset, self._datatype = _parse(specification)
        self._count = None if count is None else count * blocks
        self._loopback = loopback
        self._blocks = blocks
        self._array = _host_array(self._data)
        self._copy: Array | None = None
        # None for a type that is not one element of NumPy's, without gaps.
        self.dtype: np.dtype[Any] | None
        if self._datatype is not None:
            self.dtype = _dtype(self._datatype)
        else:
            self.dtype = self._inferred_dtype() if self._array is None else self._array.dtype

    def flat_bytes(self) -> Array:
        """The buffer's own memory if possible, else a copy for `write_back` to return."""
        flat = self._view()
        if flat is None:
            flat = self._copy = self._pack()
        if flat.size % self._blocks:
            raise InputError(f"{flat.size} bytes do not make {self._blocks} equal blocks")
        return flat

    def elements(self) -> Array:
        if self.dtype is None:
            raise InputError("the send and receive buffers have different datatypes")
        return self.flat_bytes().view(self.dtype)

    def write_back(self) -> None:
        if self._copy is not None:
            with _as_message(self._copy) as message, _as_input_error():
                self._loopback.Sendrecv(message, 0, recvbuf=self._whole())

    def _view(self) -> Array | None:
        """The bytes in the buffer's own memory, or None if MPI must pack them."""
        if self._array is None or self.dtype is None:
            return None
        if not self._array.flags.forc:
            raise InputError("the buffer is not contiguous")
        dtype, count = self.dtype, self._count
        memory = self._array.reshape(-1, order="A").view(np.uint8)
        start = self._offset * dtype.itemsize
        if count is None:
            rest = memory[start:]
            if rest.size % (dtype.itemsize * self._blocks):
                blocks = f"{self._blocks} equal blocks of {dtype}"
                raise InputError(f"{rest.size} bytes do not make {blocks}")
            return rest
        length = count * dtype.itemsize
        if length <= memory[start:].size:
            return memory[start : start + length]
        # To MPI a buffer is an address, so a short view may stand for the memory that follows it.
        if _passes_the_end(self._data, memory.ctypes.data + start + length):
            raise InputError(f"the buffer has no {count} x {dtype} at displacement {self._offset}")
        return None

    def _pack(self) -> Array:
        with _as_input_error():
            sending = self._loopback.Isend(self._whole(), 0)
        status = MPI.Status()
        self._loopback.Probe(status=status)
        packed = np.empty(status.Get_elements(MPI.BYTE), np.uint8)
        with _as_message(packed) as message:
            self._loopback.Recv(message)
        sending.Wait()
        return packed

    def _whole(self) -> Any:
        return [self._data, self._count, self._offset, self._datatype]

    def _inferred_dtype(self) -> np.dtype[Any] | None:
        """Finds the type that mpi4py sees in the data: the only one that its reductions accept."""
        for code in _NUMBER_CODES:
            with _as_input_error(), suppress(ValueError):
                datatype = MPI.Datatype.fromcode(code)
                self._loopback.Allreduce([self._data, 0], [bytearray(1), 0, datatype])
                return _dtype(datatype)
        return None


def _parse(specification: Any) -> tuple[Any, int | None, int, MPI.Datatype | str | None]:
    items = list(specification) if isinstance(specification, list | tuple) else []
    data, *rest = items or [specification]
    datatype = rest.pop() if rest and isinstance(rest[-1], MPI.Datatype | str | None) else None
    if len(rest) == 1 and isinstance(rest[0], list | tuple):
        rest = list(rest[0])
    count, offset, *_ = *rest, None, None
    return data, _natural("count", count), _natural("displacement", offset) or 0, datatype


def _natural(name: str, given: Any) -> int | None:
    if given is None:
        return None
    with suppress(TypeError):
        if (number := operator.index(given)) >= 0:
            return int(number)
    raise InputError(f"a buffer's {name} must be a whole number, 0 or more, not {given!r}")


def _host_array(data: Any) -> Array | None:
    try:
        return host_array(bytearray() if data is None else data, any_type=True)
    except InputError:
        if getattr(data, "is_cpu", False):  # MPI would not notice what is wrong with this tensor.
            raise
        return None


def _dtype(datatype: MPI.Datatype | str) -> np.dtype[Any] | None:
    if isinstance(datatype, str):
        with suppress(TypeError):
            if (dtype := np.dtype(datatype)).itemsize:
                return dtype
        with suppress(ValueError):
            return _dtype(MPI.Datatype.fromcode(datatype))
        raise InputError(f"{datatype!r} is no type code of NumPy or mpi4py")
    if datatype and datatype.is_predefined and 0 < datatype.size == datatype.extent:
        if datatype.typechar == "E":
            return BY_NAME["bfloat16"].dtype
        with suppress(ValueError, TypeError):
            if (dtype := dtlib.to_numpy_dtype(datatype)).itemsize == datatype.size:
                return dtype
    return None


def _passes_the_end(data: Any, address: int) -> bool:
    """Whether `address` is known to lie beyond the memory of which `data` is a part."""
    while isinstance(data, memoryview) or (isinstance(data, np.ndarray) and data.base is not None):
        data = data.obj if isinstance(data, memoryview) else data.base
    if hasattr(data, "untyped_storage"):  # A PyTorch tensor.
        storage = data.untyped_storage()
        return bool(address > storage.data_ptr() + storage.nbytes())
    if isinstance(data, np.ndarray | bytes | bytearray | array.array):
        whole = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        return address > whole.ctypes.data + whole.nbytes
    return False


@contextmanager
def _as_message(packed: Array) -> Iterator[Any]:
    starts = range(0, packed.size, _PIECE_BYTES) or range(1)
    lengths = [min(_PIECE_BYTES, packed.size - start) for start in starts]
    datatype = MPI.BYTE.Create_hindexed(lengths, starts).Commit()
    try:
        yield [packed, 1, datatype]
    finally:
        datatype.Free()


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, KeyError, BufferError) as error:
        raise InputError(f"mpi4py does not take this buffer: {error}") from None
