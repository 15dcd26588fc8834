"""Table entries as plain data, by the names in the compiled JSON, and why a write is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wiresum import InputError


@dataclass(frozen=True)
class Prefix:
    """Matches an `lpm` key whose first `length` bits are those of `value`."""

    value: int
    length: int


@dataclass(frozen=True)
class Masked:
    """Matches a `ternary` key that equals `value` in the bits of `mask`."""

    value: int
    mask: int


@dataclass(frozen=True)
class Between:
    """Matches a `range` key from `low` to `high`, both included."""

    low: int
    high: int


# An `exact` or `optional` key takes an int. Any key but an exact one matches all when left out.
Match = Mapping[str, int | Prefix | Masked | Between]


@dataclass(frozen=True)
class Action:
    name: str
    arguments: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """As in P4Runtime, the larger priority wins, and tables that need none take 0."""

    match: Match
    action: Action
    priority: int = 0


class Count(NamedTuple):
    packets: int
    bytes: int


class ExistsError(InputError):
    """The table already has an entry with this match and priority."""


class MissingError(InputError):
    """There is no such table, entry, counter or multicast group."""


class FullError(InputError):
    """The table holds as many entries as its declared size."""


class ConstantError(InputError):
    """The program declares these entries or this default action `const`."""
