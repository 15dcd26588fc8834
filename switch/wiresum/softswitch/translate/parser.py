"""The parser and the deparser. The parser consumes `rest`, and never reads past its end."""

from .function import Function
from .model import MAX_WIDTH, Header, Json, Stack, bounded, limb_count, ones, unsupported
from .primitives import emit_primitives
from .values import Value, binary, constant, stored, truncated
from .wire import pack, unpack

# Stops a loop that consumes nothing. One that consumes a byte each time round ends sooner.
_MAX_LOOPS = 1 << 16


def emit_parser(function: Function) -> None:
    _Parser(function).emit()


def header_bytes(function: Function) -> str:
    """The size of what the deparser would write."""
    terms = [
        f"{function.arithmetic.word(function.is_valid(header))} * {header.size}"
        for header in _emitted_headers(function)
    ]
    return " + ".join(terms) or "0"


def emit_deparser(function: Function) -> None:
    function.emit(f"size_t length = {header_bytes(function)} + rest_length;")
    function.emit("if (length > capacity) return 0;")
    for header in _emitted_headers(function):
        with function.block(f"if ({function.arithmetic.word(function.is_valid(header))})"):
            values = [(function.bits(field), field.width) for field in header.fields.values()]
            pack(function, values, "frame")
            function.emit(f"frame += {header.size};")
    function.emit("if (rest_length) memcpy(frame, rest, rest_length);")
    function.emit("return length;")


def _emitted_headers(function: Function) -> list[Header]:
    (deparser,) = function.model.document["deparsers"]
    if deparser.get("primitives"):
        raise unsupported("statements other than emit in the deparser")
    return [function.model.headers[name] for name in deparser["order"]]


class _Parser:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._model = function.model
        (self._document,) = self._model.document["parsers"]
        self._errors = {name: int(code) for name, code in self._model.document["errors"]}
        self._states = {state["name"]: state for state in self._document["parse_states"]}
        self._numbers = {name: number for number, name in enumerate(self._states)}
        self._current = -1

    def emit(self) -> None:
        function = self._function
        function.emit("size_t loops = 0;")
        function.emit(f"uint64_t error = {self._errors['NoError']};")
        self._go_to(self._document["init_state"])
        for name, state in self._states.items():
            self._current = self._numbers[name]
            with function.block(f"state_{self._current}:"):
                for operation in state["parser_ops"]:
                    self._operation(operation["op"], operation["parameters"])
                self._select(state)
        function.emit("parsed:;")
        function.assign(self._model.standard("parser_error"), stored("error", 64))

    def _fail_if(self, condition: str, error: str) -> None:
        self._stop_if(condition, str(self._errors[error]))

    def _stop_if(self, condition: str, code: str) -> None:
        self._function.emit(f"if ({condition}) {{ error = {code}; goto parsed; }}")

    def _go_to(self, state: str | None) -> None:
        if state is None:
            self._function.emit("goto parsed;")
            return
        if self._numbers[state] <= self._current:
            self._fail_if(f"++loops > {_MAX_LOOPS}", "ParserTimeout")
        self._function.emit(f"goto state_{self._numbers[state]};")

    def _consume(self, count: str) -> None:
        self._function.emit(f"rest += {count}, rest_length -= {count};")

    def _operation(self, op: str, parameters: Json) -> None:
        function, first = self._function, parameters[0]
        if op == "extract" and first["type"] == "regular":
            self._extract(self._model.headers[first["value"]])
        elif op == "extract" and first["type"] == "stack":
            self._extract_next(self._model.stacks[first["value"]])
        elif op == "set" and parameters[1]["type"] == "lookahead":
            function.assign(self._model.field(*first["value"]), self._peek(*parameters[1]["value"]))
        elif op == "set":
            emit_primitives(function, [{"op": "assign", "parameters": parameters}])
        elif op == "verify":
            self._stop_if(f"!{function.word(first)}", function.word(parameters[1]))
        elif op == "advance":
            with function.block():
                function.emit(f"uint64_t bits = {function.word(first)};")
                self._fail_if("bits % 8", "ParserInvalidArgument")
                self._fail_if("rest_length < bits / 8", "PacketTooShort")
                self._consume("bits / 8")
        elif op == "primitive":
            emit_primitives(function, parameters)
        else:
            raise unsupported(f"the parser operation {op}")

    def _extract(self, header: Header) -> None:
        self._fail_if(f"rest_length < {header.size}", "PacketTooShort")
        unpack(self._function, header, "rest")
        self._function.set_valid(header, constant(1))
        self._consume(str(header.size))

    def _extract_next(self, stack: Stack) -> None:
        function = self._function
        next_index = function.place(stack.next_index).text
        self._fail_if(f"{next_index} >= {len(stack.headers)}", "StackOutOfBounds")
        for index, header in enumerate(stack.headers):
            with function.block(f"if ({next_index} == {index})"):
                self._extract(header)
        function.emit(f"{next_index}++;")

    def _peek(self, offset: Json, width: Json) -> Value:
        end = bounded(offset, 0, 1 << 20, "a lookahead offset")
        end += bounded(width, 1, MAX_WIDTH, "a lookahead width")
        self._fail_if(f"rest_length < {(end + 7) // 8}", "PacketTooShort")
        limbs = []
        for index in range(limb_count(width)):
            bits = min(64, width - 64 * index)
            limbs.append(f"load_bits(rest, {end - 64 * index - bits:d}, {bits:d})")
        return stored(limbs[0] if width <= 64 else f"(uint64_t[]){{{', '.join(limbs)}}}", width)

    def _key(self, item: Json) -> tuple[Value, int]:
        content = item["value"]
        if item["type"] == "lookahead":
            return self._peek(*content), content[1]
        value = self._function.value(item)
        if item["type"] == "stack_field":
            width = self._model.stacks[content[0]].headers[0].fields[content[1]].width
        else:
            width = self._model.field(*content).width
        return truncated(value, width), width

    def _select(self, state: Json) -> None:
        function = self._function
        keys = [self._key(item) for item in state["transition_key"]]
        for transition in state["transitions"]:
            if transition.get("type") == "default" or transition["value"] == "default":
                self._go_to(transition["next_state"])
                return
            wanted = int(transition["value"], 16)
            mask = int(transition["mask"], 16) if transition["mask"] else -1
            tests = []
            # The value and the mask hold the keys end to end, each padded to whole bytes.
            for key, width in reversed(keys):
                padded = (width + 7) // 8 * 8
                masked = binary("&", key, constant(mask & ones(padded)))
                test = binary("==", masked, constant(wanted & mask & ones(padded)))
                tests.append(function.arithmetic.word(test))
                wanted, mask = wanted >> padded, mask >> padded
            with function.block(f"if ({' && '.join(tests) or '1'})"):
                self._go_to(transition["next_state"])
        # simple_switch accepts when no case matches, where P4 would raise NoMatch.
        self._go_to(None)
