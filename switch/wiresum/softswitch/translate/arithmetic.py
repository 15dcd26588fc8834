"""Turns values into C expressions.

Most operators need only the low bits of their operands, so a result is computed at the width of
its destination. Comparisons and right shifts ask for exact operands.
"""

from .definitions import Definitions, literal, split_limbs
from .model import limb_count, ones
from .values import COMPARISONS, Value, clamped, either, truncated

_LIMBWISE = ("&", "|", "^", "+", "-")


def _temporary(limbs: int) -> str:
    return f"(uint64_t[{limbs}]){{0}}"


class Arithmetic:
    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions

    def assign(self, place: Value, value: Value) -> str:
        value = truncated(value, place.width)
        if place.width <= 64:
            return f"{place.text} = {self.word(value)};"
        return _Loop(self, limb_count(place.width)).call(place.text, value) + ";"

    def word(self, value: Value) -> str:
        """The low 64 bits."""
        op, operands = value.op, value.operands
        if op == "constant":
            return literal(value.low)
        if op == "stored":
            return f"(uint64_t){value.text}" if value.width <= 64 else f"{value.text}[0]"
        if op in COMPARISONS:
            return f"(uint64_t)({self._compare(op, *operands)})"
        if op == "?":
            return "({} ? {} : {})".format(*map(self.word, operands))
        if op == ">>" and operands[0].width > 64:
            return f"{self._shift_right(*operands, limbs=1)}[0]"
        left, right = operands
        if op in ("<<", ">>"):
            name = "shift_left" if op == "<<" else "shift_right" + "_signed" * left.signed
            return f"{name}({self.word(left)}, {self.amount(right)})"
        if op in ("and", "or"):
            return (
                f"(uint64_t)({self.word(left)} {'&&' if op == 'and' else '||'} {self.word(right)})"
            )
        return f"({self.word(left)} {op} {self.word(right)})"

    def amount(self, value: Value) -> str:
        """A shift or an index, where anything too large for a word is as good as the largest."""
        return self.word(clamped(value, 0, ones(64)) if value.width > 64 else value)

    def limbs(self, value: Value, limbs: int) -> str:
        """A pointer to the low `limbs` limbs, good until the end of the enclosing block."""
        op, operands, out = value.op, value.operands, _temporary(limbs)
        if op == "constant":
            return self.definitions.number(value.low, limbs)
        if value.width <= 64:
            word = f"(uint64_t[]){{{self.word(value)}}}"
            return f"wide_shift_right({out}, {limbs}, {word}, 1, {value.signed:d}, 0)"
        if op == "stored":
            if value.exact_limbs >= limbs:
                return value.text
            return f"wide_shift_right({out}, {limbs}, {value.text}, {value.exact_limbs}, 0, 0)"
        if op in _LIMBWISE:
            return _Loop(self, limbs).call(out, value)
        if op == "?":
            if_true, if_false = (self.limbs(operand, limbs) for operand in operands[1:])
            return f"({self.word(operands[0])} ? {if_true} : {if_false})"
        if op == ">>":
            return self._shift_right(*operands, limbs=limbs)
        left = self.limbs(operands[0], limbs)
        if op == "<<":
            return f"wide_shift_left({out}, {left}, {limbs}, {self.amount(operands[1])})"
        return f"wide_multiply({out}, {left}, {self.limbs(operands[1], limbs)}, {limbs})"

    def _shift_right(self, value: Value, by: Value, *, limbs: int) -> str:
        exact = f"{self.limbs(value, value.exact_limbs)}, {value.exact_limbs}, {value.signed:d}"
        return f"wide_shift_right({_temporary(limbs)}, {limbs}, {exact}, {self.amount(by)})"

    def _compare(self, op: str, left: Value, right: Value) -> str:
        both = either(left, right)
        limbs = both.exact_limbs
        if limbs == 1:
            cast = "(int64_t)" * both.signed
            return f"{cast}{self.word(left)} {op} {cast}{self.word(right)}"
        arguments = f"{self.limbs(left, limbs)}, {self.limbs(right, limbs)}, {limbs}"
        if op in ("==", "!="):
            return f"wide_differ({arguments}) {op} 0"
        return f"wide_compare({arguments}, {both.signed:d}) {op} 0"


class _Loop:
    """Fuses a tree of limb-wise operators into one pass over its inputs."""

    def __init__(self, arithmetic: Arithmetic, limbs: int) -> None:
        self._arithmetic = arithmetic
        self._limbs = limbs
        self._inputs: dict[str, str] = {}
        self._carries = 0

    def call(self, out: str, value: Value) -> str:
        step = f"out[i] = {self._limb(value)}"
        parameters = ["uint64_t *out", *(f"const uint64_t *{one}" for one in self._inputs.values())]
        name = self._arithmetic.definitions.loop(parameters, self._limbs, step, self._carries)
        return f"{name}({', '.join([out, *self._inputs])})"

    def _limb(self, value: Value) -> str:
        if value.op == "constant" and len(set(split_limbs(value.low, self._limbs))) == 1:
            return literal(value.low)
        if value.op not in _LIMBWISE or value.width <= 64:
            pointer = self._arithmetic.limbs(value, self._limbs)
            return self._inputs.setdefault(pointer, f"in{len(self._inputs)}") + "[i]"
        left, right = map(self._limb, value.operands)
        if value.op == "-" or (value.op == "+" and self._can_carry(value)):
            name = "add_limbs" if value.op == "+" else "subtract_limbs"
            self._carries += 1
            return f"{name}({left}, {right}, &carry[{self._carries - 1}])"
        return f"({left} {value.op} {right})"

    def _can_carry(self, addition: Value) -> bool:
        """Whether a limb can overflow into the next. If none can, the loop is vectorized."""
        left, right = (split_limbs(one.possible_bits, self._limbs - 1) for one in addition.operands)
        return any((a + b) >> 64 for a, b in zip(left, right, strict=True))
