"""What a seed found, and what both kinds of trial use to record it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from wiresum import Communicator, ParameterServer, Receipt, Work
from wiresum.testbed.simulator.base import BaseSimulation

T = TypeVar("T")

# Read from the classes, so a campaign fails until it draws a call that is added to them.
CALLS = tuple(
    f"call: {cls.__name__}.{name}"
    for cls in (Communicator, ParameterServer, Work, Receipt)
    for name in dir(cls)
    if not name.startswith("_")
)


@dataclass
class Verdict:
    """One seed's broken promises, how often each action happened, and its trace if asked for."""

    problems: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    trace: list[str] = field(default_factory=list)


class Trial:
    """One seed's run on a simulation."""

    def __init__(self, simulation: BaseSimulation) -> None:
        self._simulation = simulation
        self._verdict = Verdict()

    def _report(self, problem: str) -> None:
        self._simulation.note(f"PROBLEM {problem}")
        self._verdict.problems.append(problem)

    def _counted(self, target: T) -> T:
        """Stands for `target`, and counts each use of its methods and properties."""
        return cast(T, _Counted(target, self._verdict.counts))


class _Counted:
    def __init__(self, target: object, counts: Counter[str]) -> None:
        self._target = target
        self._counts = counts

    def __getattr__(self, name: str) -> Any:
        self._counts[f"call: {type(self._target).__name__}.{name}"] += 1
        return getattr(self._target, name)
