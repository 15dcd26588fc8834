"""Translated expressions equal Python's unbounded integers, cut to the destination's width."""

import operator
import random

import pytest

from support.bare_program import bare_program, call, field, number, operation, start

pytestmark = pytest.mark.usefixtures("program_cache")

WIDTHS = [1, 5, 8, 31, 32, 63, 64, 65, 127, 128, 200, 448]
INPUTS = [[f"u{width}", width, False] for width in WIDTHS]
INPUTS += [[f"s{width}", width, True] for width in (7, 64, 65, 128)]
BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "two_comp_mod": lambda value, width: signed(value, width),
    "usat_cast": lambda value, width: max(0, min(value, 2**width - 1)),
    "sat_cast": lambda value, width: max(-(2 ** (width - 1)), min(value, 2 ** (width - 1) - 1)),
}


def signed(value, width):
    return (value + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def awkward(rng, width):
    """Mostly values at the ends of a range or of a limb."""
    power = 1 << rng.choice([0, 63, 64, width - 1, width, rng.randrange(width)])
    return rng.choice([power, power - 1, -power, rng.getrandbits(width)]) % 2**width


def expression(rng, depth):
    if depth == 0:
        if rng.random() < 0.25:
            return number(awkward(rng, rng.choice(WIDTHS)) * rng.choice([1, 1, -1]))
        return field(rng.choice(INPUTS)[0])
    op = rng.choice([*BINARY, "~", "?", "+", "-", "&", ">>"])
    left, right = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    if op == "~":
        return operation(op, None, left)
    if op == "?":
        return operation(op, left, right, cond=operation("d2b", None, expression(rng, depth - 1)))
    if op in ("<<", ">>"):
        right = rng.choice([field("u5"), field("u8"), number(rng.choice([0, 1, 63, 64, 65, 128]))])
    elif "_" in op:
        right = number(rng.choice(WIDTHS[1:]))
    return operation(op, left, right)


def evaluate(node, inputs):
    content = node["value"]
    if node["type"] != "expression":
        return inputs[content[1]] if node["type"] == "field" else int(content, 16)
    op, right = content["op"], evaluate(content["right"], inputs)
    if content["left"] is None:
        return ~right if op == "~" else right != 0
    left = evaluate(content["left"], inputs)
    if op == "?":
        return left if evaluate(content["cond"], inputs) else right
    return BINARY[op](left, right)


def packed(fields, values):
    bits = "".join(f"{values.get(name, 0) % 2**width:0{width}b}" for name, width, _ in fields)
    return int(bits, 2).to_bytes(len(bits) // 8)


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions(seed):
    rng = random.Random(seed)
    expressions = {f"out{index}": expression(rng, rng.randint(1, 3)) for index in range(40)}
    fields = INPUTS + [[name, rng.choice(WIDTHS), False] for name in expressions]
    fields.append(["padding", 8 - sum(width for _, width, _ in fields) % 8, False])
    assignments = [call("assign", field(name), node) for name, node in expressions.items()]
    datapath = start(bare_program(fields, assignments))
    for _ in range(200):
        inputs = {
            name: signed(awkward(rng, width), width) if is_signed else awkward(rng, width)
            for name, width, is_signed in INPUTS
        }
        outputs = {name: evaluate(node, inputs) for name, node in expressions.items()}
        assert datapath.process(0, packed(fields, inputs)) == [
            (0, packed(fields, inputs | outputs))
        ]
