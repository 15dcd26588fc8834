"""A job's `exact` and `lanes`, which are the defaults of its reductions."""

from wiresum import _arguments
from wiresum._errors import InputError
from wiresum._job import environment

# Each rank then keeps 8 bits of a block's largest value, as many as a bfloat16 has.
_MOST_RANKS_IN_16_BITS = 128
_WIDTHS = {"32": 32, "16": 16, "8": 8}


def of_job(size: int, exact: bool | None, lanes: int | None) -> tuple[bool, int]:
    """What the arguments leave open comes from the environment."""
    is_exact = environment.boolean("exact", exact, "WIRESUM_EXACT")
    if lanes is not None:
        return of_subgroup(size, exact, lanes, (is_exact, 32))
    word = environment.text("lanes", None, "WIRESUM_LANES") or "32"
    if _arguments.job_lanes(_WIDTHS.get(word, word), None, "WIRESUM_LANES") == 32:
        return is_exact, 32
    if is_exact and exact is None:
        raise InputError("WIRESUM_LANES=16 rounds, so it cannot go with WIRESUM_EXACT=1")
    if is_exact:
        return True, 32
    _check_size("WIRESUM_LANES", size)
    return False, 16


def of_subgroup(
    size: int, exact: bool | None, lanes: int | None, inherited: tuple[bool, int]
) -> tuple[bool, int]:
    """Exact sums and 16-bit lanes exclude each other, so either displaces an inherited other."""
    is_exact = inherited[0] if exact is None else _arguments.boolean("exact", exact)
    if lanes is None:
        return is_exact, 32 if is_exact else inherited[1]
    if _arguments.job_lanes(lanes, exact) == 32:
        return is_exact, 32
    _check_size("lanes", size)
    return False, 16


def _check_size(source: str, size: int) -> None:
    if size > _MOST_RANKS_IN_16_BITS:
        raise InputError(
            f"{source}=16 leaves too few bits for each of {size} ranks: "
            f"it is for jobs and subgroups of up to {_MOST_RANKS_IN_16_BITS}"
        )
