"""What every way of meeting shares."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from wiresum import _errors
from wiresum._errors import DeadlineError, Error, InputError
from wiresum.common.failures import name_ranks
from wiresum.common.files import parse_json
from wiresum.common.launchers import master_host

_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.1
_ANSWER_SECONDS = 1.0
_ERRORS = {name: kind for name, kind in vars(_errors).items() if name.endswith("Error")}


@dataclass(frozen=True)
class Party:
    """One rank's part in one meeting. Only ranks of the same `job` and `size` meet."""

    job: str
    rank: int
    size: int
    timeout: float
    started: float = field(default_factory=time.monotonic)

    def seconds_left(self) -> float:
        """The others wait a little longer than rank 0, whose answer says who is missing."""
        grace = _ANSWER_SECONDS if self.rank else 0.0
        return self.started + self.timeout + grace - time.monotonic()

    def polls(self) -> Iterator[None]:
        """Yields at once, and then at growing intervals until the time is up."""
        pause = _FIRST_PAUSE_SECONDS
        yield
        while (left := self.seconds_left()) > 0:
            time.sleep(min(pause, left))
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
            yield

    def late(self, obstacle: str) -> DeadlineError:
        # PyTorch's own backends let rank 0 say "localhost", but it is part of our job's name.
        alike = " with the same MASTER_ADDR" if master_host() else ""
        return DeadlineError(
            f"the ranks did not meet within {self.timeout:g} s: {obstacle}; check that every rank "
            f"has started{alike}, and that all or none of them have WIRESUM_CONTROLLER"
        )


def cannot_meet(way: str, problem: str) -> InputError:
    return InputError(
        f"the ranks cannot meet through {way}: {problem}; set MASTER_ADDR to the machine of rank 0 "
        "and MASTER_PORT to a free port there, or set WIRESUM_CONTROLLER"
    )


Answerer: TypeAlias = Callable[[list[str | None]], str]
"""Rank 0 calls it with each rank's words, or None for one that has not come in time."""

Meeting: TypeAlias = Callable[[Party, str, Answerer], str]
"""Takes this rank's words, and returns rank 0's answer."""


def meet(meeting: Meeting, party: Party, mine: Any, decide: Callable[[list[Any]], Any]) -> Any:
    """What `decide` makes, on rank 0, of every rank's `mine`. Its errors are raised on all ranks.

    The values travel as JSON.
    """

    def answer(heard: list[str | None]) -> str:
        try:
            if absent := [rank for rank, words in enumerate(heard) if words is None]:
                raise party.late(f"{name_ranks(absent)} did not come")
            return json.dumps(
                {"result": decide([parse_json(words or "", "a rank's words") for words in heard])}
            )
        except Error as error:
            return json.dumps({"error": type(error).__name__, "message": str(error)})

    words = json.dumps(mine)
    reply = meeting(party, words, answer) if party.size > 1 else answer([words])
    match parse_json(reply, "rank 0's answer"):
        case {"result": result}:
            return result
        case {"error": str(kind), "message": str(message)}:
            raise _ERRORS.get(kind, Error)(message)
    raise InputError(f"rank 0's answer is damaged: {reply[:40]!r}")
