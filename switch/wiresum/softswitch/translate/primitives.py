"""The statements inside actions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .function import Function
from .hashes import calculation
from .model import VECTOR_BITS, Field, Header, Json, Stack, unsupported
from .values import Value, binary, clamped, constant, stored

DROP_PORT = 511
_P4_NAMES = {
    "clone_ingress_pkt_to_egress": "clone",
    "clone_egress_pkt_to_egress": "clone",
    "modify_field_rng_uniform": "random",
}


def emit_primitives(function: Function, primitives: Json, arguments: Sequence[Value] = ()) -> None:
    _Body(function, arguments, len(primitives)).emit(primitives)


class _Body:
    def __init__(self, function: Function, arguments: Sequence[Value], length: int) -> None:
        self._function = function
        self._model = function.model
        self._arguments = arguments
        self._label = function.new_label("step")
        self._length = length
        self._jump_targets: set[int] = set()
        self._position = 0

    def emit(self, primitives: Json) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "assign": self._assign,
            "modify_field": self._assign,
            "_jump": self._jump,
            "_jump_if_zero": self._jump_if_zero,
            "exit": lambda: self._function.emit("exited = true;"),
            "log_msg": lambda *_: None,
            "mark_to_drop": self._drop,
            "drop": self._drop,
            "add_header": self._add_header,
            "remove_header": self._remove_header,
            "assign_header": self._assign_header,
            "assign_header_stack": self._assign_stack,
            "push": lambda stack, count: self._rotate(stack, self._value(count).low),
            "pop": lambda stack, count: self._rotate(stack, -self._value(count).low),
            "register_read": self._read_register,
            "register_write": self._write_register,
            "count": self._count,
            "modify_field_with_hash_based_offset": self._hash,
        }
        for primitive in primitives:
            op = primitive["op"]
            if op not in handlers:
                raise unsupported(f"the primitive {_P4_NAMES.get(op, op)}")
            if not self._keeps_views(op, primitive["parameters"]):
                self._close_views()
            handlers[op](*primitive["parameters"])
            self._position += 1
            if self._position in (*self._jump_targets, self._length):
                self._close_views()
            if self._position in self._jump_targets:
                self._function.emit(f"{self._label}_{self._position}:;")

    def _keeps_views(self, op: str, parameters: Json) -> bool:
        """Whether a primitive surely leaves registers and viewed fields alone, and goes on."""
        if op in ("assign", "modify_field"):
            return self._field(parameters[0]) not in self._function.views
        return op == "register_read"

    def _close_views(self) -> None:
        function = self._function
        while function.views:
            field, view = function.views.popitem()
            function.assign(field, stored(view, field.width))

    def _value(self, operand: Json) -> Value:
        return self._function.value(operand, self._arguments)

    def _target(self, operand: Json, kind: str) -> Json:
        if operand["type"] != kind:
            self._value(operand)  # names the construct, where it can
            raise unsupported(f"a {kind} given as {operand['type']}")
        return operand["value"]

    def _field(self, operand: Json) -> Field:
        return self._model.field(*self._target(operand, "field"))

    def _header(self, operand: Json) -> Header:
        return self._model.headers[self._target(operand, "header")]

    def _stack(self, operand: Json) -> Stack:
        return self._model.stacks[self._target(operand, "header_stack")]

    def _assign(self, target: Json, source: Json) -> None:
        self._function.assign(self._field(target), self._value(source))

    def _jump(self, target: Json) -> None:
        position = min(self._value(target).low, self._length)
        if position <= self._position:
            raise unsupported("a loop in an action")
        self._jump_targets.add(position)
        self._function.emit(f"goto {self._label}_{position};")

    def _jump_if_zero(self, condition: Json, target: Json) -> None:
        with self._when(binary("==", self._value(condition), constant(0))):
            self._jump(target)

    @contextmanager
    def _when(self, condition: Value) -> Iterator[None]:
        with self._function.block(f"if ({self._function.arithmetic.word(condition)})"):
            yield

    def _drop(self, _metadata: Json = None) -> None:
        self._function.assign(self._model.standard("egress_spec"), constant(DROP_PORT))
        self._function.assign(self._model.standard("mcast_grp"), constant(0))

    def _change_validity(self, header: Header, valid: bool) -> None:
        function, length = self._function, self._model.tracked_length
        function.set_valid(header, constant(int(valid)))
        change = constant(header.size if valid else -header.size)
        function.assign(length, binary("+", function.bits(length), change))

    def _add_header(self, operand: Json) -> None:
        header = self._header(operand)
        with self._when(binary("==", self._function.is_valid(header), constant(0))):
            for field in header.fields.values():
                self._function.assign(field, constant(0))
            self._change_validity(header, True)

    def _remove_header(self, operand: Json) -> None:
        header = self._header(operand)
        with self._when(self._function.is_valid(header)):
            self._change_validity(header, False)

    def _copy_header(self, target: Header, source: Header) -> None:
        function = self._function
        function.set_valid(target, function.is_valid(source))
        with self._when(function.is_valid(source)):
            for to, origin in zip(target.fields.values(), source.fields.values(), strict=True):
                function.assign(to, function.bits(origin))

    def _assign_header(self, target: Json, source: Json) -> None:
        self._copy_header(self._header(target), self._header(source))

    def _assign_stack(self, target: Json, source: Json) -> None:
        to, origin = self._stack(target), self._stack(source)
        self._function.assign(to.next_index, self._function.bits(origin.next_index))
        for pair in zip(to.headers, origin.headers, strict=True):
            self._copy_header(*pair)

    def _rotate(self, operand: Json, places: int) -> None:
        """Move a stack's headers toward its end, or its front if `places` is negative."""
        function, stack = self._function, self._stack(operand)
        size = len(stack.headers)
        for index in reversed(range(size)) if places > 0 else range(size):
            if 0 <= index - places < size:
                self._copy_header(stack.headers[index], stack.headers[index - places])
            else:
                function.set_valid(stack.headers[index], constant(0))
        moved = binary("+", function.bits(stack.next_index), constant(places))
        function.assign(stack.next_index, clamped(moved, 0, size))

    @contextmanager
    def _in_bounds(self, index: Json, size: int) -> Iterator[None]:
        """Open a block that has `index`, and is skipped if that is out of range."""
        function = self._function
        with function.block():
            function.emit(f"uint64_t index = {function.arithmetic.amount(self._value(index))};")
            with function.block(f"if (index < {size})"):
                yield

    @contextmanager
    def _cell(self, array: Json, index: Json) -> Iterator[Value]:
        register = self._model.registers[array["value"]]
        with self._in_bounds(index, register.size):
            yield stored(f"registers->{register.array}[index].{register.member}", register.width)

    def _read_register(self, target: Json, array: Json, index: Json) -> None:
        function, field = self._function, self._field(target)
        if field.width < VECTOR_BITS or field.width != self._model.registers[array["value"]].width:
            if field in function.views:
                self._close_views()
            with self._cell(array, index) as cell:
                function.assign(field, cell)
            return
        # A wide cell is used where it lies, and copied only if the next read does not replace it.
        view = function.new_label("view")
        function.emit(f"const uint64_t *{view} = {function.place(field).text};")
        with self._cell(array, index) as cell:
            function.emit(f"{view} = {cell.text};")
        function.views[field] = view

    def _write_register(self, array: Json, index: Json, source: Json) -> None:
        with self._cell(array, index) as cell:
            self._function.emit(self._function.arithmetic.assign(cell, self._value(source)))

    def _count(self, array: Json, index: Json) -> None:
        counter = self._model.counters[array["value"]]
        with self._in_bounds(index, counter.size):
            cell = f"&state->counters[{counter.first_cell} + index]"
            self._function.emit(f"count_packet({cell}, arrival_length);")

    def _hash(self, target: Json, base: Json, source: Json, modulus: Json) -> None:
        function = self._function
        with calculation(function, source["value"]) as digest:
            function.emit(f"uint64_t modulus = {function.word(modulus, self._arguments)};")
            offset = f"(modulus ? {digest.text} % modulus : 0)"
            result = stored(f"({function.word(base, self._arguments)} + {offset})", 64)
            function.assign(self._field(target), result)
