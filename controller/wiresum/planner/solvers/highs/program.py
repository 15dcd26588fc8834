"""A linear program built row by row, and solved within a budget."""

import math
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import highspy
import numpy as np
from numpy.typing import NDArray

from wiresum.planner.budget import Budget, require_memory
from wiresum.planner.solvers.model import Model

# Covers the rows that each send brings with it, and the copies that HiGHS makes.
_BYTES_PER_SEND = 6_000
_BYTES_PER_ENTRY = 200
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Outcome:
    values: NDArray[np.float64] | None
    proven: bool
    """Whether the values are optimal, or none exist."""


class OutOfTimeError(Exception):
    """The budget ended while a program was being built or solved."""


class Program:
    """Minimises. Every variable is at least zero."""

    def __init__(self, name: str, model: Model, sends: float, budget: Budget) -> None:
        window = max(link.window for link in model.links)
        require_memory(
            f"the {name}, with {sends:,.0f} possible sends,",
            sends * (_BYTES_PER_SEND + _BYTES_PER_ENTRY * window),
            "use a longer epoch, fewer chunks or the solver search",
        )
        self._budget = budget
        self.costs, self.most, self._whole = array("d"), array("d"), array("i")
        self._starts, self._columns, self._factors = array("i"), array("i"), array("d")
        self._lows, self._highs = array("d"), array("d")

    def variable(self, most: float = math.inf, cost: float = 0.0, *, whole: bool = False) -> int:
        if len(self.costs) % 4096 == 0 and not self._budget.left:
            raise OutOfTimeError
        self.costs.append(cost)
        self.most.append(most)
        self._whole.append(whole)
        return len(self.costs) - 1

    def row(
        self,
        plus: Iterable[int],
        minus: Iterable[int] = (),
        most: float = 0.0,
        *,
        equal: bool = False,
        scale: float = 1.0,
    ) -> None:
        """The sum of `plus`, less `scale` times that of `minus`, is at most or equal to `most`."""
        self._starts.append(len(self._columns))
        for columns, factor in ((plus, 1.0), (minus, -scale)):
            self._columns.extend(columns)
            self._factors.extend([factor] * (len(self._columns) - len(self._factors)))
        self._lows.append(most if equal else -math.inf)
        self._highs.append(most)

    def solve(
        self, budget: Budget, start: Mapping[int, float] | None = None, **options: float | str
    ) -> Outcome:
        if not self.costs:
            feasible = max(self._lows, default=0) <= 0 <= min(self._highs, default=0)
            return Outcome(np.zeros(0) if feasible else None, True)
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.silent()
        for name, value in {"time_limit": budget.left, **options}.items():
            highs.setOptionValue(name, value)
        self._load_into(highs)
        if start:
            columns, values = np.fromiter(start, np.int32), np.fromiter(start.values(), float)
            highs.setSolution(len(start), columns, values)
        highs.HandleUserInterrupt = True
        thread = highs.startSolve()
        try:
            while thread.is_alive() and budget.left:
                thread.join(_POLL_SECONDS)
        finally:
            highs.cancelSolve()  # type: ignore[no-untyped-call]
            thread.join()
        status, known = highs.getModelStatus(), highspy.HighsModelStatus
        found = highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
        return Outcome(
            np.array(highs.getSolution().col_value) if found else None,
            status in (known.kOptimal, known.kInfeasible, known.kUnboundedOrInfeasible),
        )

    def _load_into(self, highs: highspy.Highs) -> None:
        count, columns = len(self.costs), np.arange(len(self.costs), dtype=np.int32)
        highs.addVars(count, np.zeros(count), np.array(self.most))
        highs.changeColsCost(count, columns, np.array(self.costs))
        if any(self._whole):
            highs.changeColsIntegrality(count, columns, np.array(self._whole, np.uint8))
        lows, tops, factors = map(np.array, (self._lows, self._highs, self._factors))
        starts, entries = np.array(self._starts), np.array(self._columns)
        highs.addRows(len(lows), lows, tops, len(entries), starts, entries, factors)
