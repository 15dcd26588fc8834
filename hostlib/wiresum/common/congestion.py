"""The congestion controls, by name. docs/congestion.md compares them."""

from typing import NamedTuple

_DCTCP, _RENO = range(2)  # Positions in WS_ALGORITHMS of native/congestion/algorithms.h.


class Rule(NamedTuple):
    """A base algorithm, and MLCC's gain at the start and end of a step. Zeros turn MLCC off."""

    base: int
    at_start: float = 0.0
    at_end: float = 0.0


# The first is the default.
RULES = {"mlcc": Rule(_DCTCP, 0.25, 2.0), "dctcp": Rule(_DCTCP), "reno": Rule(_RENO)}
CONTROLS = tuple(RULES)
DEFAULT_CONTROL = CONTROLS[0]
