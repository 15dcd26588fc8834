"""Checks of the numbers and flags that programs pass in.

Each returns the value as a plain Python one, or raises an InputError that names it.
"""

import math
import numbers
from collections.abc import Iterable

import numpy as np

from wiresum._errors import InputError


def integer(name: str, given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {given!r}")
    return int(given)


def integers(name: str, given: object) -> list[int]:
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise InputError(f"{name} must be a list of whole numbers, not {given!r}")
    return [integer(f"each item of {name}", item) for item in given]


def rank(name: str, given: int, size: int) -> int:
    number = integer(name, given)
    if not 0 <= number < size:
        raise InputError(f"{name} must be a rank from 0 to {size - 1}, not {number}")
    return number


def boolean(name: str, given: object) -> bool:
    if not isinstance(given, numbers.Integral | np.bool_):
        raise InputError(f"{name} must be True or False, not {given!r}")
    return bool(given)


def lanes(given: object, exact: bool | None) -> int:
    """`exact` is the argument that was given beside it."""
    if given not in (32, 16, 8):
        raise InputError(f"lanes must be 32, 16 or 8, not {given!r}")
    bits = next(each for each in (32, 16, 8) if given == each)
    if bits != 32 and exact:
        raise InputError(f"lanes={bits} rounds, so it cannot go with exact=True")
    return bits


def job_lanes(given: object, exact: bool | None, name: str = "lanes") -> int:
    """The default of a job's reductions, which nothing gives a residual."""
    if given == 8:
        raise InputError(
            f"{name}=8 cannot be a whole job's setting, which has no error feedback: "
            "give lanes=8 and a residual to a call, or use lanes8_hook"
        )
    if given not in (32, 16):
        raise InputError(f"{name} must be 32 or 16, not {given!r}")
    return lanes(given, exact)


def seconds(name: str, given: float) -> float:
    if not _is_finite(given) or not float(given) > 0:
        raise InputError(f"{name} must be a positive, finite number of seconds, not {given!r}")
    return float(given)


def remaining(given: float | None) -> float | None:
    """A job's estimate of its time left, which may be zero or unknown."""
    if given is not None and not (_is_finite(given) and given >= 0):
        raise InputError(f"remaining must be a finite number of seconds from 0, not {given!r}")
    return None if given is None else float(given)


def _is_finite(given: object) -> bool:
    try:
        return isinstance(given, numbers.Real) and math.isfinite(given)
    except OverflowError:
        return False
