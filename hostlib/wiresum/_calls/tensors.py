"""Sees whatever a program passes as a tensor as the flat bytes that the engine needs."""

import operator
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from wiresum._errors import InputError

Array: TypeAlias = npt.NDArray[Any]

# OPERATORS and _REAL_TYPES are in the order of native/types.h.
OPERATORS = ("sum", "avg", "min", "max", "prod")
_BFLOAT16 = None  # Stands for the type until someone needs it.
_REAL_TYPES = (
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, _BFLOAT16, np.float32, np.float64, np.longdouble),
)
_COMPLEX_PARTS: dict[Any, Any] = {np.complex64: np.float32, np.complex128: np.float64}


@cache
def _bfloat16() -> np.dtype[Any]:
    """Importing ml_dtypes takes longer than all the rest of a worker's start."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


class ElementType(NamedTuple):
    loaded_dtype: np.dtype[Any] | None
    code: int  # Names the type to other ranks.
    engine_code: int  # A complex number is two of these.
    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return _bfloat16() if self.loaded_dtype is None else self.loaded_dtype


TYPES = tuple(
    ElementType(
        np.dtype(scalar) if scalar else None,
        code,
        _REAL_TYPES.index(_COMPLEX_PARTS.get(scalar, scalar)),
        np.dtype(scalar).name if scalar else "bfloat16",
    )
    for code, scalar in enumerate((*_REAL_TYPES, *_COMPLEX_PARTS))
)
BY_NAME = {known.name: known for known in TYPES}
_BY_DTYPE = {known.loaded_dtype: known for known in TYPES}
BYTE = BY_NAME["uint8"]
_OTHER_CODE = 255  # For a type that can be moved but not reduced.


class View(Protocol):
    """Memory that a call uses."""

    @property
    def arrays(self) -> Sequence[Array]: ...
    def write_back(self) -> None: ...


class Tensor:
    """A tensor's elements in row-major order, copied only if their layout needs it."""

    def __init__(self, tensor: object, *, writes: bool = True, any_type: bool = False) -> None:
        self.array, name, self._torch_memory = _as_array(tensor)
        self.arrays = (self.array,)
        self.size = self.array.size
        known = None if name else _BY_DTYPE.get(self.array.dtype)
        self.type = known or _element_type(self.array.dtype, name, any_type)
        flags = self.array.flags
        self._is_staged = not (flags.c_contiguous and flags.aligned and self.array.dtype.isnative)
        if writes and self._is_staged and _overlaps_itself(self.array):
            raise InputError("the tensor's elements share memory, as a broadcast's do; copy it")
        if writes and not flags.writeable:
            raise InputError("the tensor is read-only, and the result is written into it")
        self._flat: Array | None = None

    def flat_bytes(self) -> Array:
        """Reads the tensor on the first call, so call it once earlier writes have finished."""
        if self._flat is None:
            plain = self.array.astype(self.type.dtype, "C") if self._is_staged else self.array
            self._flat = plain.reshape(-1).view(np.uint8)
        return self._flat

    def write_back(self, result: Array | None = None) -> None:
        """`result` holds the bytes, if the call did not work on `flat_bytes`."""
        if self._torch_memory is not None:
            self._torch_memory.check_unmoved()
        if result is not None:
            self.flat_bytes()[:] = result
        if self._is_staged:
            self.array[...] = self.flat_bytes().view(self.type.dtype).reshape(self.array.shape)


def operator_code(op: str, element: ElementType) -> int:
    if not isinstance(op, str) or op not in OPERATORS:
        raise InputError(f"unknown operator {op!r}; choose from {', '.join(OPERATORS)}")
    kind = element.dtype.kind
    if (kind == "b" and op == "avg") or (kind == "c" and op not in ("sum", "avg")):
        raise InputError(f"the operator {op} is not defined for {element.dtype}")
    return OPERATORS.index(op)


def _element_type(dtype: np.dtype[Any], name: str | None, any_type: bool) -> ElementType:
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if name is None and dtype in _BY_DTYPE:
        return _BY_DTYPE[dtype]
    name = name or str(dtype)
    if name == "bfloat16" and dtype == _bfloat16():
        return BY_NAME[name]
    if not any_type:
        raise InputError(f"elements of type {name} are not supported; use integers or floats")
    if dtype.hasobject or not dtype.itemsize:
        raise InputError(f"elements of type {name} are not plain bytes, so they cannot be sent")
    return ElementType(dtype, _OTHER_CODE, BYTE.engine_code, name)


def _as_array(tensor: Any) -> tuple[Array, str | None, "_TorchMemory | None"]:
    """The name is that of a type that NumPy lacks, whose bits the array holds as integers."""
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
    if tensor.device.type != "cpu":
        raise InputError(f"the tensor is on {tensor.device}; only CPU tensors are supported")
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
