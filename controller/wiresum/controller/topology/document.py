"""Reads YAML or JSON into lists, dicts and strings, and remembers the line of each value.

Scalars stay text. YAML's own guesses would turn the name `no` into False, the name `010` into 8
and an all-digit MAC address into a number in base 60.
"""

import codecs
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

import yaml

from wiresum import InputError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 16
MAX_VALUES = 1_000_000

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"
Place: TypeAlias = tuple[str | int, ...]

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_TAB_WIDTHS = (8, 4, 2)
_NULLS = {"", "~", "null", "Null", "NULL"}


@dataclass(frozen=True)
class Document:
    """Plain data, and where it came from."""

    origin: str
    data: Value
    lines: Mapping[Place, int] = field(default_factory=dict)

    def error(self, place: Place, message: str, *, key: str = "") -> InputError:
        """An error that names the file, the place and its line, or the line of `key` within it."""
        enclosing = ((*place, key)[:length] for length in range(len(place) + 1, -1, -1))
        line = next((self.lines[outer] for outer in enclosing if outer in self.lines), None)
        where = f"{self.origin}:{line}" if line else self.origin
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        return InputError(": ".join(filter(None, [where, path.lstrip("."), message])))


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return parse_document(content, str(path))


def parse_document(content: bytes, origin: str) -> Document:
    # YAML refuses tabs, no-break spaces and `//` comments, none of which a value of ours holds.
    text = _decode(content).replace("\N{NO-BREAK SPACE}", " ")
    text = re.sub(r"(^|[ \t])//", r"\1#", text, flags=re.MULTILINE)
    *others, last = _TAB_WIDTHS if "\t" in text else _TAB_WIDTHS[-1:]
    for width in others:
        with suppress(InputError):
            return _parse(text.expandtabs(width), origin)
    return _parse(text.expandtabs(last), origin)


def _parse(text: str, origin: str) -> Document:
    try:
        builder = _Builder(origin, yaml.parse(text, Loader=_PARSER))
        return Document(origin, builder.build(), builder.lines)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.problem, error.context]))
        raise InputError(f"{origin}{line}: not valid YAML or JSON: {problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{origin}: not a text file: it holds control characters") from None


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif content[:1] == b"\0":
        encoding = "utf-16-be"
    elif content[1:2] == b"\0":
        encoding = "utf-16-le"
    else:
        encoding = "utf-8-sig"
    # Bytes of a legacy code page are harmless in comments, and no name or number accepts them.
    return content.decode(encoding, errors="replace")


class _Anchor(NamedTuple):
    value: Value
    size: int
    depth: int


class _Builder:
    """Turns parser events into values, within limits that hold after aliases are expanded."""

    def __init__(self, origin: str, events: Iterator[yaml.Event]) -> None:
        self.lines: dict[Place, int] = {}
        self._origin = origin
        self._events = events
        self._anchors: dict[str | None, _Anchor] = {}
        self._count = 0

    def build(self) -> Value:
        data: Value = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if data is not None and value is not None:
                    raise self._error(event, "a second document starts here; a file holds one")
                data = value if data is None else data
        return data

    def _value(self, event: yaml.Event, place: Place) -> Value:
        assert isinstance(event, yaml.NodeEvent)
        self._check_depth(event, len(place))
        self.lines.setdefault(place, _line(event))
        value: Value
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"the alias *{event.anchor} has no anchor before it")
            anchor = self._anchors[event.anchor]
            self._check_depth(event, len(place) + anchor.depth)
            self._spend(event, anchor.size)
            return anchor.value
        before = self._count
        self._spend(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value.strip()
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*place, i)) for i, item in enumerate(self._children())]
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._count - before, _depth(value))
        return value

    def _mapping(self, place: Place) -> dict[str, Value]:
        own: dict[str, Value] = {}
        inherited: dict[str, Value] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text")
            key = event.value.strip()
            if key in own:
                first = self.lines[(*place, key)]
                raise self._error(event, f"duplicate key {key[:40]!r}, first given on line {first}")
            self.lines[(*place, key)] = _line(event)
            own[key] = value = self._value(next(self._events), (*place, key))
            if key == "<<":
                for base in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise self._error(event, "'<<' merges only keys and values")
                    inherited |= base
        own.pop("<<", None)
        return inherited | own

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _check_depth(self, event: yaml.Event, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _spend(self, event: yaml.Event, values: int) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise self._error(event, f"more than the limit of {MAX_VALUES:,} values")

    def _error(self, event: yaml.Event, message: str) -> InputError:
        return InputError(f"{self._origin}:{_line(event)}: {message}")


def _depth(value: Value) -> int:
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
