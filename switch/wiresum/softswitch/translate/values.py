"""Expressions with bounds.

BMv2 computes with unbounded integers. The bounds say how many machine words give the same answer.
"""

from dataclasses import dataclass

from .model import limb_count, ones, unsupported

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# A longer shift gives bounds that are too tight, but also too wide for `exact_limbs` to accept.
_WIDEST = 16384


@dataclass(frozen=True)
class Value:
    op: str
    low: int
    high: int
    operands: tuple["Value", ...] = ()
    text: str = ""  # of a stored value: a C lvalue, or above 64 bits a pointer to its limbs

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def width(self) -> int:
        """The bits that hold every possible value, with a sign bit if one can be negative."""
        magnitude = max(self.high, ~self.low, 0).bit_length()
        return magnitude + self.signed

    @property
    def exact_limbs(self) -> int:
        if self.width >= _WIDEST:
            raise unsupported("an expression of unbounded width")
        return limb_count(self.width)

    @property
    def possible_bits(self) -> int:
        """A mask of the bits that can be 1."""
        if self.op == "constant":
            return self.low
        if self.op == "&":
            return self.operands[0].possible_bits & self.operands[1].possible_bits
        return -1 if self.signed else ones(self.width)


def constant(number: int) -> Value:
    return Value("constant", number, number)


def stored(text: str, width: int) -> Value:
    return Value("stored", 0, ones(width), text=text)


def either(*values: Value) -> Value:
    """Bounds that cover all of `values`."""
    return Value("", min(value.low for value in values), max(value.high for value in values))


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    both = either(if_true, if_false)
    return Value("?", both.low, both.high, (condition, if_true, if_false))


def truncated(value: Value, width: int) -> Value:
    return binary("&", value, constant(ones(width)))


def as_signed(value: Value, width: int) -> Value:
    """The low `width` bits, read as two's complement."""
    sign = constant(1 << (width - 1))
    return binary("-", binary("^", truncated(value, width), sign), sign)


def clamped(value: Value, low: int, high: int) -> Value:
    floored = choose(binary("<", value, constant(low)), constant(low), value)
    operands = (binary(">", value, constant(high)), constant(high), floored)
    return Value("?", low, high, operands)


def binary(op: str, left: Value, right: Value) -> Value:
    if op == "&" and right.op == "constant" and not left.possible_bits & ~right.low:
        return left
    return Value(op, *_bounds(op, left, right), (left, right))


def _bounds(op: str, left: Value, right: Value) -> tuple[int, int]:
    if op in (*COMPARISONS, "and", "or"):
        return 0, 1
    if op == "+":
        return left.low + right.low, left.high + right.high
    if op == "-":
        return left.low - right.high, left.high - right.low
    if op == "&" and not (left.signed and right.signed):
        return 0, min(side.high for side in (left, right) if not side.signed)
    if op in ("&", "|", "^"):
        both = either(left, right)
        high = ones(both.width - both.signed)
        return ~high if both.signed else 0, high
    ends = (left.low, left.high)
    shifts = [min(max(by, 0), _WIDEST) for by in (right.low, right.high)]
    if op == "*":
        corners = [end * factor for end in ends for factor in (right.low, right.high)]
    elif op == "<<":
        corners = [end << by for end in ends for by in shifts]
    elif op == ">>":
        corners = [end >> by for end in ends for by in shifts]
    else:
        raise unsupported(f"the operator {op}")
    return min(corners), max(corners)
