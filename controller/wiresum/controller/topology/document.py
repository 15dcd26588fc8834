"""Reads YAML or JSON into lists, dicts and strings, and remembers the line of each value.

Scalars stay text. YAML's own guesses would turn the name `no` into False, the name `010` into 8
and an all-digit MAC address into a number in base 60.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import yaml

from wiresum import InputError
from wiresum.common.files import MAX_DEPTH, MAX_VALUES, FilePath, decode, read_bytes
from wiresum.controller.topology.tabs import QUOTED, expand_tabs
from wiresum.controller.topology.units import ambiguous_comma

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"
Place: TypeAlias = tuple[str | int, ...]

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_NULL_WORDS = {"null", "Null", "NULL"}
_DIGITS = tuple("0123456789")
_QUOTED_OR_SLASHES = re.compile(rf"({QUOTED})|(?<!\S)//")
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


class NullWord(str):
    """An unquoted `null` in YAML: a name where one is expected, and else no value."""


class AfterComma(str):
    """A list's item whose first digit follows a digit and a comma, as `5MB` does in `[12,5MB]`."""

    __slots__ = ()


class AfterJsonComma(AfterComma):
    __slots__ = ()


@dataclass(frozen=True)
class Document:
    """Plain data, and where it came from."""

    origin: str
    data: Value
    lines: Mapping[Place, int] = field(default_factory=dict)

    def line(self, place: Place) -> int | None:
        """The line of the place, or else of the nearest that encloses it."""
        enclosing = (place[:length] for length in range(len(place), -1, -1))
        return next((self.lines[outer] for outer in enclosing if outer in self.lines), None)

    def error(self, place: Place, message: str, *, key: str = "") -> InputError:
        """An error that names the file, the place and its line, or the line of `key` within it."""
        line = self.line((*place, key))
        where = f"{self.origin}:{line}" if line else self.origin
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        return InputError(": ".join(filter(None, [where, path.lstrip("."), message])))


def read_document(path: FilePath) -> Document:
    return parse_document(read_bytes(path), str(path))


def parse_document(content: bytes, origin: str) -> Document:
    # YAML refuses tabs, no-break spaces and `//` comments.
    text = decode(content).replace("\N{NO-BREAK SPACE}", " ")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _QUOTED_OR_SLASHES.sub(_as_yaml, text)
    try:
        builder = _Builder(origin, yaml.parse(expand_tabs(text), Loader=_PARSER))
        return Document(origin, builder.build(), builder.lines)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, [error.problem, error.context]))
        if mark := error.problem_mark:
            origin += f":{mark.line + 1}"
            line = "".join(text.split("\n", mark.line + 1)[mark.line : mark.line + 1])
            if "\t" in line:
                problem += "; the line has a tab, so try spaces"
            elif rest := line[mark.column :][:20]:
                problem += f", at {rest!r}"
        raise InputError(f"{origin}: not valid YAML or JSON: {problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{origin}: not a text file: it holds control characters") from None


def _as_yaml(match: re.Match[str]) -> str:
    """What JSON spells its own way: a comment, and an emoji as two escapes."""
    if not match[1]:
        return "#"
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), match[1])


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
                value = self._value(event, (), in_json=True)
                if data is not None and value is not None:
                    raise self._error(event, "a second document starts here; a file holds one")
                data = value if data is None else data
        return data

    def _value(self, event: yaml.Event, place: Place, in_json: bool) -> Value:
        """A value counts as `in_json` unless its key is unquoted."""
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
            value = _scalar(event, in_json)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(place, in_json)
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._count - before, _depth(value))
        return value

    def _sequence(self, place: Place, in_json: bool) -> list[Value]:
        items: list[Value] = []
        line, previous = self.lines[place], None
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent) or event.anchor:
                items.append(self._value(event, (*place, len(items)), in_json))
                previous = None
                continue
            # The short way for most of a large file. An item on its list's line needs no entry.
            self._spend(event, 1)
            if (own_line := _line(event)) != line:
                self.lines[(*place, len(items))] = own_line
            if previous and _splits_digits(previous, event):
                items.append((AfterJsonComma if in_json else AfterComma)(event.value))
            else:
                items.append(_scalar(event, in_json))
            previous = event
        return items

    def _mapping(self, place: Place) -> dict[str, Value]:
        own: dict[str, Value] = {}
        inherited: dict[str, Value] = {}
        previous = None
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text")
            key = event.value.strip()
            if previous and _splits_digits(previous, event):
                # `{size: 1,5MB}` has the key `5MB`.
                doubt = ambiguous_comma(f"{previous.value},{key}", "quote text that has commas")
                raise self._error(event, str(doubt))
            if key in own:
                first = self.lines[(*place, key)]
                raise self._error(event, f"duplicate key {key[:40]!r}, first given on line {first}")
            self.lines[(*place, key)] = _line(event)
            start = next(self._events)
            own[key] = value = self._value(start, (*place, key), in_json=event.style == '"')
            previous = start if isinstance(start, yaml.ScalarEvent) else None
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


def _scalar(event: yaml.ScalarEvent, in_json: bool) -> str | None:
    if not event.style and event.value in _NULL_WORDS:
        return None if in_json else NullWord(event.value)
    return None if not event.style and event.value in ("", "~") else event.value.strip()


def _splits_digits(first: yaml.ScalarEvent, second: yaml.ScalarEvent) -> bool:
    """Whether a comma alone stands between the last digit of one and the first of the other."""
    return (
        second.value.startswith(_DIGITS)
        and first.value.endswith(_DIGITS)
        and not (first.style or second.style)
        and (end := first.end_mark) is not None
        and (start := second.start_mark) is not None
        and (end.line, end.column + 1) == (start.line, start.column)
    )


def _depth(value: Value) -> int:
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
