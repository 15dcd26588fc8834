"""A switch's entries as plain data, and the order in which to change them."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from enum import Enum
from itertools import groupby
from typing import NamedTuple, Self, cast

from wiresum import p4

Value = int | tuple[int, int]
"""A number, or an address and a prefix length."""

# A job's entry in this table is its gate: without it, no packet reaches the job's other entries.
GATE_TABLE = "jobs"


class TableEntry(NamedTuple):
    """A table entry. One that matches nothing is its table's default action.

    It is a tuple, because reconciling hashes and compares entries by the thousand.
    """

    table: str
    match: tuple[tuple[str, Value], ...]
    action: str
    arguments: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, table: str, match: Mapping[str, Value], action: str, /, **arguments: int) -> Self:
        return cls(table, tuple(sorted(match.items())), action, tuple(sorted(arguments.items())))

    @property
    def key(self) -> object:
        return self.table, self.match


@dataclass(frozen=True)
class MulticastGroup:
    """A multicast group, whose replicas are ports and instances."""

    group_id: int
    replicas: frozenset[tuple[int, int]]

    @property
    def key(self) -> object:
        return self.group_id


Entry = TableEntry | MulticastGroup


class Change(Enum):
    INSERT = "insert"
    MODIFY = "modify"
    DELETE = "delete"


Batch = list[tuple[Change, Entry]]


class WritePlan(NamedTuple):
    """Batches to write one after another. Within one, any order or any part is safe."""

    removals: list[Batch]
    additions: list[Batch]

    @property
    def without_tickets(self) -> list[int]:
        """The ids of the jobs that stop aggregating here, whose slots must be freed."""
        entries = (entry for batch in self.removals for _, entry in batch)
        rows = (e for e in entries if isinstance(e, TableEntry) and e.table == "holders")
        return [job_id for job_id in map(job_id_of, rows) if job_id is not None]


def job_id_of(entry: Entry) -> int | None:
    """None for an entry that belongs to no job."""
    if isinstance(entry, MulticastGroup):
        return entry.group_id % p4.JOBS
    return cast(int | None, dict(entry.match).get("job"))


def job_ids_by_epoch(entries: Iterable[Entry]) -> dict[int, int]:
    """The id of each job whose gate entry is among the entries."""
    gates = (dict(e.match) for e in entries if isinstance(e, TableEntry) and e.table == GATE_TABLE)
    return {cast(int, gate["epoch"]): cast(int, gate["job"]) for gate in gates}


def plan_changes(present: Set[Entry], wanted: Set[Entry]) -> WritePlan:
    """The writes that turn the `present` entries into the `wanted` ones.

    A job's gate entry is deleted first and inserted last, so that no packet meets half a job.
    """
    old = {entry.key: entry for entry in present - wanted}
    additions: Batch = []
    for entry in wanted - present:
        is_default = isinstance(entry, TableEntry) and not entry.match
        replaces = old.pop(entry.key, None) is not None or is_default
        additions.append((Change.MODIFY if replaces else Change.INSERT, entry))
    removals: Batch = [(Change.DELETE, entry) for entry in old.values()]
    return WritePlan(_in_stages(removals)[::-1], _in_stages(additions))


def _in_stages(changes: Batch) -> list[Batch]:
    return [list(batch) for _, batch in groupby(sorted(changes, key=_stage), key=_stage)]


def _stage(change: tuple[Change, Entry]) -> int:
    _, entry = change
    if isinstance(entry, MulticastGroup):
        return 0
    return 2 if entry.table == GATE_TABLE else 1
