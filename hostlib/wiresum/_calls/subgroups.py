"""Works out the ranks and the name of a subgroup. Joining it is left to the communicator."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from wiresum import _arguments
from wiresum._calls import movements
from wiresum._calls.signature import digest
from wiresum._calls.steps import Call
from wiresum._errors import InputError
from wiresum.common.elements import Array
from wiresum.common.files import MAX_NAME_LENGTH


def split(rank: int, size: int, color: int | None, key: int) -> Call[Any]:
    """Gathers a row from each rank: whether it gave a color, the color and the key."""
    row = [0, 0] if color is None else [1, _arguments.integer("color", color)]
    row.append(_arguments.integer("key", key))
    if not all(-(2**63) <= number < 2**63 for number in row):
        raise InputError(f"color and key must fit in 64 bits, not {color} and {key}")
    return movements.allgather(rank, size, np.array(row, np.int64), None, "split")


def split_members(rows: Array, rank: int) -> list[int] | None:
    """From the result of `split`, the ranks of `rank`'s color in order of key, if it gave one."""
    colors, keys = rows[:, :2].tolist(), rows[:, 2].tolist()
    members = [other for other, color in enumerate(colors) if color == colors[rank]]
    return sorted(members, key=keys.__getitem__) if rows[rank, 0] else None


def subgroup_members(ranks: Iterable[int], rank: int, size: int) -> tuple[int, ...]:
    """Checks that `ranks` are distinct ranks of the job, and that the caller is among them."""
    listed = _arguments.integers("ranks", ranks)
    members = tuple(_arguments.rank("each of ranks", member, size) for member in listed)
    if len(set(members)) < len(members):
        raise InputError(f"the subgroup {listed} has a rank twice")
    if rank not in members:
        raise InputError(f"rank {rank} is not in the subgroup {listed}")
    return members


def subgroup_name(job: str, epoch: int, members: tuple[int, ...], count: int) -> str:
    """The job's name for the `count`th subgroup of these members. Each works it out alone."""
    suffix = digest((epoch, members, count), 6).hex()
    return f"{job[: MAX_NAME_LENGTH - len(suffix) - 1]}.{suffix}"
