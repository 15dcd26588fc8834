"""One C function in the making: its statements, and the fields that they touch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .arithmetic import Arithmetic
from .definitions import Definitions
from .model import Field, Header, Json, Model, Stack, unsupported
from .values import Value, as_signed, binary, choose, clamped, constant, stored


class Function:
    def __init__(self, model: Model, definitions: Definitions) -> None:
        self.model = model
        self.definitions = definitions
        self.arithmetic = Arithmetic(definitions)
        self.lines: list[str] = []
        # Ordered sets, so that the output does not depend on hashing.
        self.used: dict[Field, None] = {}
        self.written: dict[Field, None] = {}
        # Fields that are never written, with where they lie.
        self.shared: dict[Field, str] = {}
        # Wide fields whose values are for now behind another pointer.
        self.views: dict[Field, str] = {}
        self._depth = 1
        self._labels = 0

    def emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, opening: str = "") -> Iterator[None]:
        self.emit(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.emit("}")

    def new_label(self, kind: str) -> str:
        self._labels += 1
        return f"{kind}_{self._labels}"

    def bits(self, field: Field) -> Value:
        """A field as it is stored: unsigned."""
        self.used[field] = None
        return stored(self.views.get(field) or self.shared.get(field, field.variable), field.width)

    def read(self, field: Field) -> Value:
        return as_signed(self.bits(field), field.width) if field.signed else self.bits(field)

    def place(self, field: Field) -> Value:
        self.written[field] = None
        return self.bits(field)

    def assign(self, field: Field, value: Value) -> None:
        self.emit(self.arithmetic.assign(self.place(field), value))

    def is_valid(self, header: Header) -> Value:
        return self.bits(header.valid) if header.valid else constant(1)

    def set_valid(self, header: Header, valid: Value) -> None:
        if header.valid:
            self.assign(header.valid, valid)

    def word(self, operand: Json, arguments: Sequence[Value] = ()) -> str:
        return self.arithmetic.word(self.value(operand, arguments))

    def value(self, operand: Json, arguments: Sequence[Value] = ()) -> Value:
        """Read an operand of the document, inside an action that has these `arguments`."""
        if "op" in operand:
            return self._operation(operand, arguments)
        kind, content = operand["type"], operand["value"]
        if kind == "expression":
            return self.value(content, arguments)
        if kind == "field":
            return self.read(self.model.field(*content))
        if kind == "hexstr":
            return constant(int(content, 16))
        if kind == "bool":
            return constant(int(content))
        if kind in ("local", "runtime_data"):
            return arguments[int(content)]
        if kind == "stack_field":
            return self._last_in_stack(self.model.stacks[content[0]], content[1])
        raise unsupported(f"an operand of type {kind}")

    def _last_in_stack(self, stack: Stack, name: str) -> Value:
        value = self.read(stack.headers[0].fields[name])
        for index, header in enumerate(stack.headers[1:], 1):
            is_filled = binary(">", self.bits(stack.next_index), constant(index))
            value = choose(is_filled, self.read(header.fields[name]), value)
        return value

    def _operation(self, node: Json, arguments: Sequence[Value]) -> Value:
        op = node["op"]
        if op == "valid":
            return self.is_valid(self.model.headers[node["right"]["value"]])
        if op in ("size_stack", "last_stack_index"):
            size = self.bits(self.model.stacks[node["right"]["value"]].next_index)
            return size if op == "size_stack" else binary("-", size, constant(1))
        if op in ("access_field", "dereference_header_stack"):
            raise unsupported("a header stack index that is not a constant")
        right = self.value(node["right"], arguments)
        if op == "b2d":
            return right
        if op in ("d2b", "not"):
            return binary("!=" if op == "d2b" else "==", right, constant(0))
        if op == "~":
            return binary("^", right, constant(-1))
        left = self.value(node["left"], arguments) if node["left"] else constant(0)
        if op == "?":
            return choose(self.value(node["cond"], arguments), left, right)
        if op == "two_comp_mod":
            return as_signed(left, right.low)
        if op == "usat_cast":
            return clamped(left, 0, (1 << right.low) - 1)
        if op == "sat_cast":
            half = 1 << (right.low - 1)
            return clamped(left, -half, half - 1)
        return binary(op, left, right)
