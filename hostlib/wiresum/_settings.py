"""Settles what `init` was given with what the launcher put in the environment."""

import math
import numbers
import os
import re
from collections.abc import Sequence

from wiresum._errors import InputError

ALGORITHMS = ("auto", "switch", "ring")


def integer(name: str, given: int | None, *variables: str) -> int | None:
    if given is not None:
        if isinstance(given, bool) or not isinstance(given, numbers.Integral):
            raise InputError(f"{name} must be a whole number, not {given!r}")
        return int(given)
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


def seconds(name: str, given: float) -> float:
    if not isinstance(given, numbers.Real) or not 0 < float(given) < math.inf:
        raise InputError(f"{name} must be a positive, finite number of seconds, not {given!r}")
    return float(given)


def rank_and_size(rank: int | None, size: int | None) -> tuple[int, int]:
    rank, size = integer("rank", rank, "RANK"), integer("size", size, "WORLD_SIZE")
    if rank is None or size is None:
        raise InputError(
            "no rank and size: start this program with `wiresum run` or torchrun, "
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
    """Without a name, the launcher's rendezvous address is one that all the ranks share."""
    name = text("job", given, "WIRESUM_JOB")
    if name is not None:
        return name
    parts = [os.environ.get("MASTER_ADDR", "")[:40], os.environ.get("MASTER_PORT", "")]
    return re.sub(r"[^A-Za-z0-9.-]", "-", "-".join(["job", *filter(None, parts)]))
