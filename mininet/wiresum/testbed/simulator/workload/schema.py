"""The keys of a workload file and what each accepts."""

from collections.abc import Callable, Sequence
from typing import Annotated, Self

from pydantic import Field, PlainValidator, model_validator

from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.topology import parse_size, parse_time
from wiresum.controller.topology.validation import (
    Entry,
    JobName,
    Name,
    Rate,
    Size,
    integer,
    one_or_more_numbers,
    scalar,
)
from wiresum.rpc.limits import MAX_RANKS, Priority, check_join, parse_priority
from wiresum.softswitch.config import SWITCH_QUEUE
from wiresum.testbed.simulator.simulation import DEFAULT_DELAY, DEFAULT_RATE

FORMAT_VERSION = 1
_LONGEST_SECONDS = 86_400
_SHORTEST_PERIOD = 1e-5
_ALGORITHMS = ("auto", "switch", "ring")
_DRAWS = ("turns", "random")
_MOST_JOBS = 1000


def _time(least: float) -> PlainValidator:
    def parse(text: str) -> float:
        if not least <= (seconds := parse_time(text)) <= _LONGEST_SECONDS:
            raise ValueError(f"{text[:40]!r} is not from {least * 1e6:g}us to a day")
        return seconds

    return scalar(parse)


def _tensor(text: str) -> int:
    if (size := parse_size(text)) < 4:
        raise ValueError(f"a tensor of {text[:40]!r} is smaller than one float32")
    return size


def _one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text[:40]!r} is none of {', '.join(choices)}")
        return text.lower()

    return parse


_Sizes = one_or_more_numbers(often_thousands=True)
_Counts = one_or_more_numbers(often_thousands=False)
_NotEmpty = Field(min_length=1, fail_fast=True)
Time = Annotated[float, _time(0)]
Count = Annotated[int, integer(0, 2**32 - 1)]


class Stall(Entry):
    """An extra delay of rank 0 before one iteration, counted from 1."""

    iteration: Count
    time: Time


class JobEntry(Entry):
    """One training job. `tensors` has the bytes of each tensor that an iteration sums."""

    name: JobName
    workers: Annotated[int, integer(1, MAX_RANKS)] | None = None
    hosts: Annotated[list[Name], _NotEmpty] | None = None
    arrival: Time = 0.0
    arrival_jitter: Time = 0.0
    iterations: Annotated[int, integer(1, 10**6)] = 1
    tensors: Annotated[list[Annotated[int, scalar(_tensor)]], _NotEmpty, _Sizes]
    compute: Time = 0.0
    compute_jitter: Time = 0.0
    stall: Stall | None = None
    overlap: bool = False
    priority: Annotated[Priority, scalar(lambda text: parse_priority("it", text))] = 0
    tells_remaining: bool = True
    guarantee: Count = 0
    quota: Count | None = None
    window: Count | None = None
    algorithm: Annotated[str, scalar(_one_of(_ALGORITHMS))] = _ALGORITHMS[0]

    @property
    def size(self) -> int:
        return len(self.hosts) if self.hosts else self.workers or 0

    @model_validator(mode="after")
    def _could_join(self) -> Self:
        if not self.size:
            raise ValueError("give 'workers' or 'hosts'")
        if self.workers not in (None, self.size):
            raise ValueError(f"{self.workers} workers cannot be on {self.size} hosts")
        check_join(
            job=self.name,
            rank=0,
            size=self.size,
            priority=self.priority,
            quota=self.quota,
            window=self.window,
            guarantee=self.guarantee,
        )
        return self


class WorkloadFile(Entry):
    """The whole file: a fabric, the limits to try on it, and its jobs."""

    version: Annotated[int, integer(1, FORMAT_VERSION)] = FORMAT_VERSION
    topology: Annotated[str, scalar(str)]
    trunk_rate: Rate | None = None
    rate: Rate = DEFAULT_RATE
    delay: Time = DEFAULT_DELAY
    jitter: Time = 0.0
    queue: Annotated[int, integer(1, 2**16)] = SWITCH_QUEUE
    memory: Annotated[list[Size], _Sizes] = Field([])
    slots: Annotated[list[Count], _Counts] = Field([])
    period: Annotated[float, _time(_SHORTEST_PERIOD)] = TICK_SECONDS
    job_count: Annotated[int, integer(1, _MOST_JOBS)] | None = None
    draw: Annotated[str, scalar(_one_of(_DRAWS))] = _DRAWS[0]
    mean_gap: Time = 0.0
    jobs: Annotated[list[JobEntry], _NotEmpty]

    @property
    def makes_copies(self) -> bool:
        """Whether `jobs` lists kinds, each of which may run any number of times."""
        return self.job_count is not None or self.draw == "random"

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.memory and self.slots:
            raise ValueError("give 'memory' or 'slots', not both")
        return self
