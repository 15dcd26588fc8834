"""The declarations of a compiled program: headers, actions, tables, counters and registers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Json = Any
VALID = "$valid$"
MAX_WIDTH = 8192
VECTOR_BITS = 512  # A value of this width fills a cache line.

_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_REFUSED_SECTIONS = {
    "header_unions": "header union",
    "parse_vsets": "parser value set",
    "meter_arrays": "meter",
    "learn_lists": "digest",
    "extern_instances": "extern",
}


class TranslationError(Exception):
    """The program is malformed, uses something that is not supported, or cannot be compiled."""


def unsupported(construct: str) -> TranslationError:
    return TranslationError(f"the embedded switch does not support {construct}")


@contextmanager
def reading_json() -> Iterator[None]:
    """Report a document of the wrong shape as such."""
    try:
        yield
    except _SHAPE_ERRORS as error:
        raise TranslationError(f"the program is not JSON from p4c-bm2-ss: {error!r}") from error


def limb_count(width: int) -> int:
    return max(1, (width + 63) // 64)


def ones(width: int) -> int:
    return (1 << width) - 1


def _identifier(number: int, name: str) -> str:
    """A C name. No other text from the document may reach the generated code."""
    return f"p4_{number}_{re.sub('[^A-Za-z0-9]+', '_', name)}"


def bounded(number: Json, low: int, high: int, what: str) -> int:
    if not low <= int(number) <= high:
        raise unsupported(f"{what} of {number}")
    return int(number)


def _width(width: Json, name: str) -> int:
    if width == "*":
        raise unsupported(f"the varbit field {name}")
    return bounded(width, 0, MAX_WIDTH, f"{name} with a width")


@dataclass(frozen=True)
class Field:
    variable: str
    width: int
    signed: bool = False


@dataclass(frozen=True)
class Header:
    fields: dict[str, Field]
    valid: Field | None  # None for metadata, which is always valid

    @property
    def size(self) -> int:
        return sum(field.width for field in self.fields.values()) // 8


@dataclass(frozen=True)
class Stack:
    headers: list[Header]
    next_index: Field


@dataclass(frozen=True)
class Action:
    id: int
    name: str
    parameters: dict[str, int]  # widths
    primitives: Json


@dataclass(frozen=True)
class Key:
    name: str
    kind: str
    header: Header
    field: Field
    mask: int


@dataclass(frozen=True)
class Table:
    name: str
    index: int
    keys: list[Key]
    actions: list[Action]
    document: Json

    @property
    def hashed(self) -> bool:
        """Whether a key has at most one best match, so that entries need no priority."""
        return all(key.kind in ("exact", "lpm") for key in self.keys)

    @property
    def key_words(self) -> int:
        return sum(limb_count(key.field.width) for key in self.keys)

    @property
    def constant_default(self) -> bool:
        return bool(self.document["default_entry"].get("action_const"))

    @property
    def fixed(self) -> bool:
        """Whether it always runs one action. p4c writes the statements between tables so."""
        return not self.keys and self.constant_default

    def call(self, entry: Json) -> tuple[Action, list[int]]:
        """The action and arguments of an entry in the document."""
        action = {action.id: action for action in self.actions}[entry["action_id"]]
        arguments = zip(entry["action_data"], action.parameters.values(), strict=True)
        return action, [int(text, 16) & ones(width) for text, width in arguments]


@dataclass(frozen=True)
class Counter:
    first_cell: int
    size: int


@dataclass(frozen=True)
class Register:
    member: str
    width: int
    size: int

    @property
    def array(self) -> str:
        """Narrow registers of one size tend to share an index, so they share an array of rows."""
        return f"rows_{self.size}" if self.width < VECTOR_BITS else f"rows_{self.member}"


class Model:
    def __init__(self, document: Json) -> None:
        self.document = document
        self._variables = 0
        with reading_json():
            self._refuse_sections()
            self._read_headers()
            self._read_tables()
            self._read_arrays()

    def field(self, header: str, name: str) -> Field:
        if name != VALID:
            return self.headers[header].fields[name]
        valid = self.headers[header].valid
        if valid is None:
            raise unsupported(f"the validity of the metadata {header}")
        return valid

    def standard(self, name: str) -> Field:
        return self.field("standard_metadata", name)

    def metadata(self, member: str) -> Field | None:
        """The program's own metadata field of this name, if it has one."""
        own = (header.fields.items() for header in self.headers.values() if not header.valid)
        found = (field for each in own for name, field in each if name.endswith(f".{member}"))
        return next(found, None)

    def _new_field(self, name: str, width: int, signed: bool = False) -> Field:
        self._variables += 1
        return Field(_identifier(self._variables, name), width, signed)

    def _refuse_sections(self) -> None:
        if self.document["__meta__"]["version"][0] != 2:
            raise unsupported(f"version {self.document['__meta__']['version']} of BMv2's JSON")
        if [pipeline["name"] for pipeline in self.document["pipelines"]] != ["ingress", "egress"]:
            raise unsupported("any architecture but v1model")
        if len(self.document["parsers"]) != 1:
            raise unsupported("any architecture but v1model, which has one parser")
        for section, construct in _REFUSED_SECTIONS.items():
            for item in self.document.get(section, ()):
                raise unsupported(f"the {construct} {item['name']}")

    def _read_headers(self) -> None:
        types = {item["name"]: item["fields"] for item in self.document["header_types"]}
        self.headers: dict[str, Header] = {}
        by_id = {}
        for item in self.document["headers"]:
            name, fields = item["name"], {}
            for member, width, *flags in types[item["header_type"]]:
                full_name = f"{name}.{member}"
                if any(flags[1:]):
                    raise unsupported(f"the saturating field {full_name}")
                fields[member] = self._new_field(full_name, _width(width, full_name), any(flags))
            valid = None if item["metadata"] else self._new_field(f"{name}.valid", 1)
            if valid and sum(field.width for field in fields.values()) % 8:
                raise unsupported(f"the header {name}, which is not whole bytes")
            self.headers[name] = by_id[item["id"]] = Header(fields, valid)
        self.stacks = {
            item["name"]: Stack(
                [by_id[member] for member in item["header_ids"]],
                self._new_field(f"{item['name']}.next", 32),
            )
            for item in self.document["header_stacks"]
        }
        # simple_switch follows setValid and setInvalid, and shows the result to egress.
        self.tracked_length = self._new_field("tracked_length", 32)

    def _read_tables(self) -> None:
        actions = {
            item["id"]: Action(
                item["id"],
                item["name"],
                {one["name"]: _width(one["bitwidth"], one["name"]) for one in item["runtime_data"]},
                item["primitives"],
            )
            for item in self.document["actions"]
        }
        self.tables: dict[str, Table] = {}
        for pipeline in self.document["pipelines"]:
            for item in pipeline["tables"]:
                name = item["name"]
                if item["type"] != "simple":
                    raise unsupported(f"the action profile or selector of table {name}")
                if item["support_timeout"]:
                    raise unsupported(f"the idle timeout of table {name}")
                if name in self.tables:
                    raise unsupported(f"two tables named {name}")
                keys = [self._read_key(key) for key in item["key"]]
                if sum(key.kind == "lpm" for key in keys) > 1:
                    raise unsupported(f"several lpm keys in table {name}")
                choices = [actions[action] for action in item["action_ids"]]
                self.tables[name] = Table(name, len(self.tables), keys, choices, item)

    def _read_key(self, key: Json) -> Key:
        kind = key["match_type"]
        if kind not in ("exact", "lpm", "ternary", "optional", "range"):
            raise unsupported(f"the match kind {kind}")
        name = key.get("name", ".".join(key["target"]))
        field = self.field(*key["target"])
        if kind == "range" and field.width > 64:
            raise unsupported(f"a range match on {name}, which is wider than 64 bits")
        mask = ones(field.width) & (int(key["mask"], 16) if key.get("mask") else -1)
        return Key(name, kind, self.headers[key["target"][0]], field, mask)

    def _read_arrays(self) -> None:
        self.counters: dict[str, Counter] = {}
        self.counter_cells = 0
        for item in self.document["counter_arrays"]:
            if not item["is_direct"]:
                size = bounded(item["size"], 0, 1 << 32, "a counter size")
                self.counters[item["name"]] = Counter(self.counter_cells, size)
                self.counter_cells += size
        self.registers = {
            item["name"]: Register(
                _identifier(number, item["name"]),
                _width(item["bitwidth"], item["name"]),
                bounded(item["size"], 1, 1 << 32, "a register size"),
            )
            for number, item in enumerate(self.document["register_arrays"])
        }
