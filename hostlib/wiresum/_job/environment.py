"""Fills in the arguments that a program left out of `init` from environment variables.

An argument that was given always wins. An error names the argument or the variable, whichever held
the bad value.
"""

import os
from collections.abc import Sequence

from wiresum import _arguments
from wiresum._errors import InputError
from wiresum.common import launchers
from wiresum.rpc.access import shown
from wiresum.rpc.limits import Priority, parse_priority

_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("", "0", "false", "no", "off"), False)


def integer(name: str, given: int | None, variable: str = "") -> int | None:
    if given is not None:
        return _arguments.integer(name, given)
    value = os.environ.get(variable)
    try:
        return int(value) if value else None
    except ValueError:
        raise InputError(f"{variable} must be a whole number, not {value!r}") from None


def text(name: str, given: str | None, variable: str) -> str | None:
    if given is not None and not isinstance(given, str):
        raise InputError(f"{name} must be a string, not {shown(repr(given))}")
    return given if given is not None else os.environ.get(variable) or None


def choice(name: str, given: str | None, variable: str, choices: Sequence[str]) -> str:
    """The first of `choices` is the default."""
    value = text(name, given, variable) or choices[0]
    if value not in choices:
        source = variable if given is None else name
        raise InputError(f"{source} must be one of {', '.join(choices)}, not {value!r}")
    return value


def boolean(name: str, given: object, variable: str) -> bool:
    if given is not None:
        return _arguments.boolean(name, given)
    word = os.environ.get(variable, "")
    if word.strip().lower() not in _BOOLEANS:
        raise InputError(f"{variable} must be 1 or 0, not {word!r}")
    return _BOOLEANS[word.strip().lower()]


def may_share_memory() -> bool:
    variable = "WIRESUM_SHARED_MEMORY"
    return not os.environ.get(variable) or boolean("", None, variable)


def priority(given: Priority | None) -> Priority:
    if isinstance(given, str):
        return parse_priority("priority", given)
    if given is not None:
        return _arguments.integer("priority", given)
    return parse_priority("WIRESUM_PRIORITY", os.environ.get("WIRESUM_PRIORITY") or "0")


def engine_cores(given: int | None) -> int | None:
    count = integer("engine_cores", given, "WIRESUM_ENGINE_CORES")
    if count is not None and count < 0:
        raise InputError(f"engine_cores must be 0 or more, not {count}")
    return count


def rank_and_size(rank: int | None, size: int | None) -> tuple[int, int]:
    launcher = launchers.detect()
    rank, size = integer("rank", rank, launcher.rank), integer("size", size, launcher.size)
    if rank is None or size is None:
        raise InputError(
            "no rank and size: start this program with `wiresum run`, torchrun, mpirun or srun, "
            "or pass rank= and size="
        )
    return rank, size


def controller(given: str | None) -> str | None:
    """None if the job is to start its own."""
    return text("controller", given, "WIRESUM_CONTROLLER") or None


def job(given: str | None) -> str:
    name = text("job", given, "WIRESUM_JOB")
    return launchers.job_name() if name is None else name
