"""The element types and the operators of reductions, with the codes that the engine gives them."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from wiresum._errors import InputError

Array: TypeAlias = npt.NDArray[Any]

# OPERATORS and _REAL_TYPES are in the order of native/codec/types.h.
OPERATORS = ("sum", "avg", "min", "max", "prod")
_BFLOAT16 = None  # NumPy lacks the type, and `_bfloat16` loads it on first use.
_REAL_TYPES = (
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, _BFLOAT16, np.float32, np.float64, np.longdouble),
)
_COMPLEX_PARTS: dict[Any, Any] = {np.complex64: np.float32, np.complex128: np.float64}


@cache
def _bfloat16() -> np.dtype[Any]:
    """Loaded late, since importing ml_dtypes takes longer than the rest of a worker's start."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


class ElementType(NamedTuple):
    loaded_dtype: np.dtype[Any] | None
    code: int  # Identifies the type in a call's signature.
    engine_code: int  # The type that the engine computes in: for a complex number, that of a part.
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
BY_DTYPE = {known.loaded_dtype: known for known in TYPES}
BYTE = BY_NAME["uint8"]
_OTHER_CODE = 255  # For a type that can be moved but not reduced.


def operator_code(op: str, element: ElementType) -> int:
    if not isinstance(op, str) or op not in OPERATORS:
        raise InputError(f"unknown operator {op!r}; choose from {', '.join(OPERATORS)}")
    kind = element.dtype.kind
    if (kind == "b" and op == "avg") or (kind == "c" and op not in ("sum", "avg")):
        raise InputError(f"the operator {op} is not defined for {element.dtype}")
    return OPERATORS.index(op)


def element_type(dtype: np.dtype[Any], name: str | None, any_type: bool) -> ElementType:
    """`name` is for a type that NumPy lacks. `any_type` admits those that cannot be reduced."""
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if name is None and dtype in BY_DTYPE:
        return BY_DTYPE[dtype]
    name = name or str(dtype)
    if name == "bfloat16" and dtype == _bfloat16():
        return BY_NAME[name]
    if not any_type:
        raise InputError(f"elements of type {name} are not supported; use integers or floats")
    if dtype.hasobject or not dtype.itemsize:
        raise InputError(f"elements of type {name} are not plain bytes, so they cannot be sent")
    return ElementType(dtype, _OTHER_CODE, BYTE.engine_code, name)
