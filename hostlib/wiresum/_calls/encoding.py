"""Decides how a reduction's values travel. docs/numbers.md gives the rules."""

from wiresum._calls.steps import Collective
from wiresum._engine import LANE_TYPES
from wiresum.common.elements import OPERATORS

_ADDITIONS = (OPERATORS.index("sum"), OPERATORS.index("avg"))
# Tiny tensors are added in their own type, as NumPy would add them.
_ALWAYS_EXACT_BYTES = 256


def lane_bits(call: Collective, size: int) -> int:
    """The width of the integers that switches add, or 0 to reduce the ranks' own values."""
    reduction = call.reduction
    is_summable = LANE_TYPES >> reduction.type_code & 1 and reduction.op_code in _ADDITIONS
    is_exact = call.signature.exact or reduction.source.size <= _ALWAYS_EXACT_BYTES or size == 1
    if is_exact or not is_summable:
        return 0
    return call.signature.lanes
