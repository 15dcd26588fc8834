"""Presents a NumPy array, a PyTorch tensor or a buffer as the flat bytes that the engine needs."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from wiresum._errors import InputError
from wiresum._torch_backend import accelerator
from wiresum.common.elements import BY_DTYPE, BY_NAME, Array, element_type


class View(Protocol):
    """Memory that a call reads or writes, such as a `Tensor` or a `TensorList`."""

    @property
    def arrays(self) -> Sequence[Array]: ...
    @property
    def members(self) -> Sequence["Tensor"]: ...
    @property
    def device(self) -> Any: ...
    def write_back(self) -> None: ...


class Tensor:
    """A tensor's elements in row-major order.

    The engine works on the tensor's own memory if that is contiguous, aligned and in the host's
    byte order. Otherwise it works on a staging copy, which `write_back` returns to the tensor.
    `writes` says that the call changes the tensor, and `any_type` that it only moves the bytes.

    `device` is None on the host. On a device, `resident` is the tensor, `array` gives only its
    shape and addresses, and the bytes are where `move_to` says.
    """

    device: Any = None
    resident: Any = None

    def __init__(self, tensor: Any, *, writes: bool = True, any_type: bool = False) -> None:
        self.array, name, self._torch_memory = _as_array(tensor)
        if self._torch_memory is not None and not tensor.is_cpu:
            self.device, self.resident = tensor.device, tensor.data
            self.array = self.array.view(_Addresses)
        self.arrays = (self.array,)
        self.size = self.array.size
        known = None if name else BY_DTYPE.get(self.array.dtype)
        self.type = known or element_type(self.array.dtype, name, any_type)
        flags = self.array.flags
        self._is_staged = not (flags.c_contiguous and flags.aligned and self.array.dtype.isnative)
        if writes and self._is_staged and _overlaps_itself(self.array):
            raise InputError("the tensor's elements share memory, as a broadcast's do; copy it")
        if writes and not flags.writeable:
            raise InputError("the tensor is read-only, and the result is written into it")
        self._flat: Array | None = None

    @property
    def members(self) -> Sequence["Tensor"]:
        return (self,)

    def move_to(self, buffer: Array) -> None:
        self._flat, self._is_staged = buffer, False

    def flat_bytes(self) -> Array:
        """Reads the tensor on the first call, so call it once earlier writes have finished."""
        if self._flat is None:
            plain = self.array.astype(self.type.dtype, "C") if self._is_staged else self.array
            self._flat = plain.reshape(-1).view(np.uint8)
        return self._flat

    def write_back(self, result: Array | None = None) -> None:
        """Puts the result in the tensor. It is in `flat_bytes`, unless `result` gives it."""
        if self._torch_memory is not None:
            self._torch_memory.check_unmoved()
        if result is not None:
            self.flat_bytes()[:] = result
        if self._is_staged:
            self.array[...] = self.flat_bytes().view(self.type.dtype).reshape(self.array.shape)


class _Addresses(np.ndarray[Any, Any]):
    """A device's memory. Reading it would crash, so a debugger must not print it."""

    def __repr__(self) -> str:
        return f"<{self.shape} x {self.dtype} on a device>"

    __str__ = __repr__


def host_array(tensor: Any, any_type: bool = False) -> Array:
    """For callers that read the tensor themselves."""
    view = Tensor(tensor, writes=False, any_type=any_type)
    if view.device:
        raise InputError(f"the tensor is on {view.device}; here only CPU tensors are supported")
    return view.array


def _as_array(tensor: Any) -> tuple[Array, str | None, "_TorchMemory | None"]:
    """An array on the tensor's memory, its type's name if NumPy lacks that, and the memory's owner.

    The array of a type that NumPy lacks holds the same bits as integers.
    """
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor), None, None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return _from_torch(tensor, torch)
    try:
        return np.asarray(memoryview(tensor)), None, None
    except (TypeError, ValueError):
        raise InputError(
            f"expected an array, a tensor or a buffer of numbers, not {type(tensor).__name__}"
        ) from None


def _from_torch(tensor: Any, torch: Any) -> tuple[Array, str | None, "_TorchMemory"]:
    if not tensor.is_cpu and torch.device(tensor.device.type) != accelerator():
        raise InputError(f"the tensor is on {tensor.device}, not on the CPU or an accelerator")
    if tensor.layout != torch.strided:
        raise InputError(f"the tensor's layout is {tensor.layout}; only dense ones are supported")
    if tensor.is_quantized:
        raise InputError(f"this {tensor.dtype} tensor is not supported: it is quantized")
    name = str(tensor.dtype).removeprefix("torch.")
    known = BY_NAME.get(name)
    try:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            tensor = torch.from_numpy(tensor.detach().numpy())  # Only a wrapper knows its memory.
        memory = _TorchMemory(tensor)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"this {tensor.dtype} tensor is not supported: {error}") from None
    array = np.asarray(memory).view(known.dtype if known else f"i{tensor.element_size()}")
    return array, None if known else name, memory


class _TorchMemory:
    """Shows NumPy a tensor's memory. `Tensor.numpy` would forbid resizing the storage for ever."""

    __slots__ = ("__array_interface__", "_address", "_storage")

    def __init__(self, tensor: Any) -> None:
        if tensor.is_conj() or tensor.is_neg():
            raise TypeError("it is a lazily conjugated or negated view; resolve it first")
        self._storage = tensor.untyped_storage()
        self._address = self._storage.data_ptr()
        width, shape, strides = tensor.element_size(), tuple(tensor.shape), tensor.stride()
        first = tensor.storage_offset()
        last = first + sum(map(operator.mul, shape, strides)) - sum(strides)
        if 0 not in shape and (not self._address or self._storage.nbytes() < (last + 1) * width):
            raise TypeError("its storage has been freed or shrunk")
        self.__array_interface__ = {
            "version": 3,
            "data": (self._address + first * width or width, False),  # NumPy refuses a null.
            "shape": shape,
            "strides": tuple(stride * width for stride in strides),
            "typestr": f"|V{width}",
        }

    def check_unmoved(self) -> None:
        if self._storage.data_ptr() != self._address:
            raise InputError("the tensor's storage was resized before its call had ended")


def _overlaps_itself(array: Array) -> bool:
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return array.size > 0
        extent += stride * (length - 1)
    return False
