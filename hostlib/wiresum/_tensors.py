"""Sees whatever a program passes as a tensor as the flat bytes that the engine needs."""

import sys
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from wiresum._errors import InputError

Array: TypeAlias = npt.NDArray[Any]

# The first two are in the order of native/types.h.
OPERATORS = ("sum", "avg", "min", "max", "prod")
_REAL_TYPES = (
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.longdouble),
)
_COMPLEX_PARTS = {np.complex64: np.float32, np.complex128: np.float64}


class ElementType(NamedTuple):
    dtype: np.dtype[Any]
    code: int  # Names the type to other ranks.
    engine_code: int  # A complex number is two of these.


TYPES = tuple(
    ElementType(np.dtype(scalar), code, _REAL_TYPES.index(_COMPLEX_PARTS.get(scalar, scalar)))
    for code, scalar in enumerate((*_REAL_TYPES, *_COMPLEX_PARTS))
)
_BY_DTYPE = {known.dtype: known for known in TYPES}


class Tensor:
    """A tensor's elements in row-major order, copied only if their layout needs it."""

    def __init__(self, tensor: object, *, writes: bool = True) -> None:
        self.array = _as_array(tensor)
        self.type = _element_type(self.array.dtype)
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

    def write_back(self) -> None:
        if self._is_staged:
            self.array[...] = self.flat_bytes().view(self.type.dtype).reshape(self.array.shape)


def operator_code(op: str, element: ElementType) -> int:
    if not isinstance(op, str) or op not in OPERATORS:
        raise InputError(f"unknown operator {op!r}; choose from {', '.join(OPERATORS)}")
    kind = element.dtype.kind
    if (kind == "b" and op == "avg") or (kind == "c" and op not in ("sum", "avg")):
        raise InputError(f"the operator {op} is not defined for {element.dtype}")
    return OPERATORS.index(op)


def _element_type(dtype: np.dtype[Any]) -> ElementType:
    element = _BY_DTYPE.get(dtype if dtype.isnative else dtype.newbyteorder())
    if element is None:
        raise InputError(f"elements of type {dtype} are not supported; use integers or floats")
    return element


def _as_array(tensor: Any) -> Array:
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return _from_torch(tensor, torch)
    try:
        return np.asarray(memoryview(tensor))
    except (TypeError, ValueError):
        raise InputError(
            f"expected an array, a tensor or a buffer of numbers, not {type(tensor).__name__}"
        ) from None


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.device.type != "cpu":
        raise InputError(f"the tensor is on {tensor.device}; only CPU tensors are supported")
    if tensor.layout != torch.strided:
        raise InputError(f"the tensor's layout is {tensor.layout}; only dense ones are supported")
    try:
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.detach().view(torch.int16).numpy()).view(ml_dtypes.bfloat16)
        return np.asarray(tensor.detach().numpy())
    except (TypeError, RuntimeError) as error:
        raise InputError(f"this {tensor.dtype} tensor is not supported: {error}") from None


def _overlaps_itself(array: Array) -> bool:
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return array.size > 0
        extent += stride * (length - 1)
    return False
