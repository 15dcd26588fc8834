"""Settles what `init` was given with what the launcher put in the environment."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wiresum._errors import InputError
from wiresum._job import launchers
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import Priority, parse_priority

ALGORITHMS = ("auto", "switch", "ring", "plan")
_SWITCH_WORDS = dict.fromkeys(("1", "true", "yes", "on"), True)
_SWITCH_WORDS |= dict.fromkeys(("", "0", "false", "no", "off"), False)


class Settings(NamedTuple):
    """The arguments of `init`. `Communicator.subgroup` shows which a subgroup inherits."""

    job: str
    rank: int
    size: int
    controller: str
    host: str | None
    priority: Priority
    guarantee: int
    remaining: float | None
    quota: int | None
    window: int | None
    algorithm: str
    congestion: str
    timeout: float
    exact: bool
    links: pb.GivenFile | None
    plan: pb.GivenFile | None


def whole(name: str, given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {given!r}")
    return int(given)


def integers(name: str, given: object) -> list[int]:
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise InputError(f"{name} must be a list of whole numbers, not {given!r}")
    return [whole(f"each item of {name}", item) for item in given]


def rank(name: str, given: int, size: int) -> int:
    number = whole(name, given)
    if not 0 <= number < size:
        raise InputError(f"{name} must be a rank from 0 to {size - 1}, not {number}")
    return number


def integer(name: str, given: int | None, *variables: str) -> int | None:
    if given is not None:
        return whole(name, given)
    for variable in variables:
        if value := os.environ.get(variable):
            try:
                return int(value)
            except ValueError:
                raise InputError(f"{variable} must be a whole number, not {value!r}") from None
    return None


def text(name: str, given: str | None, variable: str) -> str | None:
    if given is not None and not isinstance(given, str):
        raise InputError(f"{name} must be a string, not {given!r}")
    return given if given is not None else os.environ.get(variable) or None


def choice(name: str, given: str | None, variable: str, choices: Sequence[str]) -> str:
    """The first of `choices` is the default."""
    value = text(name, given, variable) or choices[0]
    if value not in choices:
        source = variable if given is None else name
        raise InputError(f"{source} must be one of {', '.join(choices)}, not {value!r}")
    return value


def switch(name: str, given: object, variable: str) -> bool:
    if given is not None:
        if not isinstance(given, numbers.Integral | np.bool_):
            raise InputError(f"{name} must be True or False, not {given!r}")
        return bool(given)
    word = os.environ.get(variable, "")
    if word.strip().lower() not in _SWITCH_WORDS:
        raise InputError(f"{variable} must be 1 or 0, not {word!r}")
    return _SWITCH_WORDS[word.strip().lower()]


def _is_finite(given: object) -> bool:
    try:
        return isinstance(given, numbers.Real) and math.isfinite(given)
    except OverflowError:
        return False


def seconds(name: str, given: float) -> float:
    if not _is_finite(given) or not float(given) > 0:
        raise InputError(f"{name} must be a positive, finite number of seconds, not {given!r}")
    return float(given)


def priority(given: Priority | None) -> Priority:
    if isinstance(given, str):
        return parse_priority("priority", given)
    if given is not None:
        return whole("priority", given)
    return parse_priority("WIRESUM_PRIORITY", os.environ.get("WIRESUM_PRIORITY") or "0")


def remaining(given: float | None) -> float | None:
    if given is not None and not (_is_finite(given) and given >= 0):
        raise InputError(f"remaining must be a finite number of seconds from 0, not {given!r}")
    return None if given is None else float(given)


def rank_and_size(rank: int | None, size: int | None) -> tuple[int, int]:
    launcher = launchers.detect()
    rank, size = integer("rank", rank, launcher.rank), integer("size", size, launcher.size)
    if rank is None or size is None:
        raise InputError(
            "no rank and size: start this program with `wiresum run`, torchrun, mpirun or srun, "
            "or pass rank= and size="
        )
    return rank, size


def controller(given: str | None) -> str:
    address = text("controller", given, "WIRESUM_CONTROLLER")
    if not address:
        raise InputError(
            "no controller: start this program with `wiresum run`, or set WIRESUM_CONTROLLER"
        )
    return address


def job(given: str | None) -> str:
    name = text("job", given, "WIRESUM_JOB")
    return launchers.job_name() if name is None else name
