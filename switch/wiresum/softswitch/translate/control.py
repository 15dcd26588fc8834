"""A control block: a graph of tables and conditions."""

from graphlib import CycleError, TopologicalSorter

from .function import Function
from .model import Action, Json, Table, limb_count, unsupported
from .primitives import emit_primitives
from .values import Value, binary, choose, constant, stored


def emit_control(function: Function, pipeline: Json) -> None:
    _Control(function, pipeline).emit()


class _Control:
    def __init__(self, function: Function, pipeline: Json) -> None:
        if pipeline.get("action_calls"):
            raise unsupported("action_calls in a pipeline")
        self._function = function
        self._pipeline = pipeline
        self._conditions = {node["name"]: node for node in pipeline["conditionals"]}
        successors = {node["name"]: [*node["next_tables"].values()] for node in pipeline["tables"]}
        for name, node in self._conditions.items():
            successors[name] = [node["true_next"], node["false_next"]]
        try:
            backward = list(TopologicalSorter(successors).static_order())
        except CycleError:
            raise unsupported(f"a loop in {pipeline['name']}") from None
        self._labels = {name: function.new_label("node") for name in reversed(backward) if name}

    def emit(self) -> None:
        function = self._function
        function.emit(self._go_to(self._pipeline["init_table"]))
        for name, label in self._labels.items():
            with function.block(f"{label}:"):
                if node := self._conditions.get(name):
                    test = function.word(node["expression"])
                    function.emit(f"if ({test}) {self._go_to(node['true_next'])}")
                    function.emit(self._go_to(node["false_next"]))
                else:
                    self._apply(function.model.tables[name])
        function.emit("applied:;")

    def _go_to(self, node: str | None) -> str:
        return f"goto {self._labels[node] if node else 'applied'};"

    def _apply(self, table: Table) -> None:
        function = self._function
        if table.fixed:
            action, numbers = table.call(table.document["default_entry"])
            function.emit("const Entry *hit = NULL;")
            self._run(table, action, [constant(number) for number in numbers])
            return
        self._look_up(table)
        with function.block("switch (entry->action)"):
            for number, action in enumerate(table.actions):
                with function.block(f"case {number}:"):
                    self._run(table, action, _arguments(action))
        function.emit(self._go_to(None))

    def _look_up(self, table: Table) -> None:
        function, words = self._function, table.key_words
        function.emit(f"const Table *table = &state->tables[{table.index}];")
        function.emit(f"uint64_t key[{max(words, 1)}] = {{0}};")
        offset = 0
        for key in table.keys:
            value = binary("&", function.bits(key.field), constant(key.mask))
            # BMv2 matches the fields of an invalid header as zeros.
            value = choose(function.is_valid(key.header), value, constant(0))
            place = _word_at("key", offset, key.field.width)
            function.emit(function.arithmetic.assign(place, value))
            offset += limb_count(key.field.width)
        lookup = "lookup_hashed" if table.hashed else "lookup_in_order"
        function.emit(f"Entry *hit = {lookup}(table, key, {words});")
        function.emit("Entry *entry = hit ? hit : table->on_miss;")
        function.emit(f"const uint64_t *arguments = entry_arguments(entry, {words});")
        if table.document["with_counters"]:
            function.emit("if (hit) count_packet(&hit->count, arrival_length);")

    def _run(self, table: Table, action: Action, arguments: list[Value]) -> None:
        function, following = self._function, table.document["next_tables"]
        emit_primitives(function, action.primitives, arguments)
        if any(primitive["op"] == "exit" for primitive in action.primitives):
            function.emit(f"if (exited) {self._go_to(None)}")
        if "__HIT__" in following or "__MISS__" in following:
            function.emit(f"if (hit) {self._go_to(following.get('__HIT__'))}")
            function.emit(self._go_to(following.get("__MISS__")))
        else:
            function.emit(self._go_to(following[action.name]))


def _word_at(array: str, offset: int, width: int) -> Value:
    return stored(f"{array}[{offset}]" if width <= 64 else f"({array} + {offset})", width)


def _arguments(action: Action) -> list[Value]:
    values, offset = [], 0
    for width in action.parameters.values():
        values.append(_word_at("arguments", offset, width))
        offset += limb_count(width)
    return values
