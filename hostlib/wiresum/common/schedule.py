"""A planned schedule, and its versioned JSON form.

Each job's data is cut into blocks, and each block into chunks. A transfer moves a chunk between
two nodes once the transfers in its `after` have arrived. That order alone gives the right result:
epochs only say when the plan expects each transfer, and so which ready one to send first.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal

from wiresum._errors import InputError
from wiresum.common.files import FilePath, check_name, parse_json, read_plan_bytes

FORMAT = "wiresum-schedule"
FORMAT_VERSION = 1

Collective = Literal[
    "allgather",
    "alltoall",
    "broadcast",
    "scatter",
    "gather",
    "reduce_scatter",
    "allreduce",
    "demands",
]
SUMS = ("allreduce", "reduce_scatter")
ROOTED = ("broadcast", "gather", "scatter")
_LARGEST_COUNT = 2**63 - 1


@dataclass(frozen=True, slots=True)
class TimeModel:
    """How long a transfer takes on a link, and how many fit."""

    epoch: float
    """Seconds."""
    chunk_bytes: float
    divisible: bool = False
    """Whether a transfer may carry a fraction of a chunk."""
    alpha_threshold: float | None = None
    """If set, TE-CCL's rounding: a delay of up to this many epochs counts as none."""
    free_switch_exit: bool = False
    """TE-CCL's default: a chunk spends only the delay on a link from a switch to a host."""


@dataclass(frozen=True, slots=True)
class PlannedJob:
    name: str
    collective: Collective
    hosts: tuple[str, ...]
    """In rank order."""
    size: int
    """Bytes in all blocks together; for all-to-all, in those of one rank."""
    root: str | None
    weight: float
    epochs: int
    lower_bound_epochs: int


@dataclass(frozen=True, slots=True)
class Chunk:
    """Part `part` of `parts` equal parts of a block. Several origins mean their sum."""

    job: int
    block: int
    """The rank that the block comes from (allgather, gather) or goes to (scatter, reduce-scatter);
    `source * ranks + target` (all-to-all); its place in the tensor (allreduce, which has one
    block a rank) or among the demands; 0 (broadcast)."""
    part: int
    parts: int
    origins: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Transfer:
    """Sends what `path[0]` holds of a chunk to `path[-1]`, through the switches between them.

    Both ends are hosts, unless a switch copies or sums there.
    """

    chunk: int
    path: tuple[str, ...]
    epoch: int
    after: tuple[int, ...] = ()
    """Earlier transfers, all of which end at `path[0]`."""
    add: bool = False
    """Whether the receiver adds it to what it holds. Otherwise it replaces that."""
    span: tuple[float, float] = (0.0, 1.0)
    """The fraction of the chunk that it carries."""


@dataclass(frozen=True, slots=True)
class Schedule:
    topology: str
    """The fingerprint of the graph that it was planned for."""
    solver: str
    model: TimeModel
    epochs: int
    lower_bound_epochs: int
    jobs: tuple[PlannedJob, ...]
    chunks: tuple[Chunk, ...]
    transfers: tuple[Transfer, ...]
    """By ascending epoch."""

    @property
    def predicted_seconds(self) -> float:
        return self.epochs * self.model.epoch

    @property
    def lower_bound_seconds(self) -> float:
        return self.lower_bound_epochs * self.model.epoch

    @property
    def gap(self) -> float:
        """How far the plan is above its bound, as a fraction of the bound."""
        return self.epochs / self.lower_bound_epochs - 1 if self.lower_bound_epochs else 0.0

    def require_topology(self, fingerprint: str) -> None:
        if fingerprint != self.topology:
            raise InputError(
                f"the plan was made for another topology (fingerprint {self.topology[:12]}, not "
                f"{fingerprint[:12]}): a node, link, rate or delay differs, so plan again"
            )


def dump_schedule(schedule: Schedule) -> str:
    """JSON with one job, chunk or transfer a line."""
    head = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "predicted_seconds": schedule.predicted_seconds,
        "lower_bound_seconds": schedule.lower_bound_seconds,
        "gap": schedule.gap,
    }
    encode = json.JSONEncoder(default=_entry).encode
    lines = []
    for key, value in (head | _entry(schedule)).items():
        if isinstance(value, tuple):
            text = "[" + ",".join(f"\n    {encode(item)}" for item in value) + "\n  ]"
        else:
            text = encode(value)
        lines.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def parse_schedule(content: str | bytes, origin: str = "the schedule") -> Schedule:
    """Checks the form alone. The planner's checker says whether the schedule is right."""
    from pydantic import TypeAdapter, ValidationError

    data = parse_json(content, origin)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{origin}: not a schedule: 'format' is not {FORMAT!r}")
    if (version := data.get("version")) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise InputError(
            f"{origin}: format version {version!r:.40} is not {FORMAT_VERSION}, "
            "which this wiresum reads"
        )
    try:
        schedule = TypeAdapter(Schedule).validate_python(data)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{origin}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    _check_names(schedule, origin)
    _check_counts(schedule, origin)
    return schedule


def read_schedule(path: FilePath) -> Schedule:
    return parse_schedule(read_plan_bytes(path), str(path))


def _check_names(schedule: Schedule, origin: str) -> None:
    checked: set[str] = set()
    for place, names in _names(schedule):
        if not checked.issuperset(names):
            try:
                checked.update(map(check_name, names))
            except InputError as error:
                raise InputError(f"{origin}: {place}: {error}") from None


def _names(schedule: Schedule) -> Iterator[tuple[str, tuple[str, ...]]]:
    """All of a schedule's free text, each with its place."""
    yield "topology", (schedule.topology,)
    yield "solver", (schedule.solver,) if schedule.solver else ()
    for number, job in enumerate(schedule.jobs):
        yield f"jobs.{number}", (job.name, *job.hosts, *filter(None, [job.root]))
    for number, chunk in enumerate(schedule.chunks):
        yield f"chunks.{number}", chunk.origins + chunk.targets
    for number, transfer in enumerate(schedule.transfers):
        yield f"transfers.{number}", transfer.path


def _check_counts(schedule: Schedule, origin: str) -> None:
    """Those that become floats, or travel to the ranks."""
    for records, key, least in (
        ([schedule, *schedule.jobs], "epochs", 0),
        # A negative bound claims nothing, and files that give one have always opened.
        ([schedule, *schedule.jobs], "lower_bound_epochs", -_LARGEST_COUNT),
        (schedule.jobs, "size", 0),
        (schedule.transfers, "epoch", 0),
    ):
        if not all(least <= getattr(record, key) <= _LARGEST_COUNT for record in records):
            raise InputError(
                f"{origin}: every {key!r} must be from {least:,} to {_LARGEST_COUNT:,}"
            )


def _entry(record: Any) -> dict[str, Any]:
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {field.name: value for field, value in values if value != field.default}
