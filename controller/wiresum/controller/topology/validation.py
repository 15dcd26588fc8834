"""Checks a document against a form. Topology, graph, jobs and workload files share this."""

import difflib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, PlainValidator, ValidationError, model_validator

from wiresum.common.files import check_name, check_node_name
from wiresum.controller.topology.document import AfterComma, AfterJsonComma, Document, NullWord
from wiresum.controller.topology.units import (
    ambiguous_comma,
    parse_integer,
    parse_rate,
    parse_size,
    parse_time,
)

_T = TypeVar("_T")
_File = TypeVar("_File", bound=BaseModel)
_UNIT_OR_ZERO = re.compile(r"[0-9]+[^0-9.]|[0-9]{3}\.|0[0-9]")
_POWERS_OF_TWO = {str(2**power) for power in range(10)}
_MESSAGES = {
    "list_type": "expected a list",
    "too_short": "expected at least one entry",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
}


def scalar(parse: Callable[[str], _T]) -> PlainValidator:
    def validate(value: object) -> _T:
        if not isinstance(value, str):
            raise ValueError("expected a single value")
        return parse(str(value))

    return PlainValidator(validate)


def integer(least: int, most: int) -> PlainValidator:
    return scalar(lambda text: parse_integer(text, least, most))


def one_or_more_numbers(*, often_thousands: bool) -> BeforeValidator:
    def validate(value: object) -> object:
        if not isinstance(value, list):
            return [value]
        check_commas(value, often_thousands=often_thousands)
        return value

    return BeforeValidator(validate)


def check_commas(items: Sequence[object], *, often_thousands: bool) -> None:
    """Refuses a list in which a comma may belong to a number, as in `[12,5MB]` or `[1,024]`.

    With `often_thousands`, even `[65,536]` is in doubt, though powers of two like `[256,512]` are
    not.
    """
    has_spaces = not all(isinstance(item, AfterComma) for item in items[1:])
    digits = "[0-9]+" if has_spaces else "[0-9]{1,3}"
    for first, second in itertools.pairwise(items):
        if not (isinstance(second, AfterComma) and re.fullmatch(digits, str(first))):
            continue
        is_plain = isinstance(second, AfterJsonComma) or {first, second} <= _POWERS_OF_TWO
        may_group = first != "0" and (has_spaces or (often_thousands and not is_plain))
        if _UNIT_OR_ZERO.match(second) or (may_group and re.fullmatch("[0-9]{3}", second)):
            raise ambiguous_comma(f"{first},{second}", "put a space between two values")


Name = Annotated[str, scalar(check_node_name)]
JobName = Annotated[str, scalar(check_name)]
Rate = Annotated[int, scalar(parse_rate)]
Size = Annotated[int, scalar(parse_size)]
Delay = Annotated[float, scalar(parse_time)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word, or nothing."""
    spelling = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:63].lower(), spelling, n=1)
    return f"; did you mean {spelling[close[0]]!r}?" if close else ""


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
        super().__init__(f"unknown key {key[:40]!r}{hint}")
        self.key = key


class Entry(BaseModel):
    may_be_a_name: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, str) and cls.may_be_a_name:
            return {"name": data}
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, from: {', '.join(known)}")
        for key in data:
            if key not in known:
                raise _UnknownKeyError(key, known)
        return {
            key: value
            for key, value in data.items()
            if value is not None and (not isinstance(value, NullWord) or cls.needs_name(key, data))
        }

    @classmethod
    def needs_name(cls, key: str, data: dict[str, object]) -> bool:
        """Whether `null` for that key is a name, and does not leave the key out."""
        fields = cls.model_fields.items()
        return key == "name" or any(f.is_required() for n, f in fields if key == (f.alias or n))


def validate_as(document: Document, form: type[_File], newest: int) -> _File:
    """Checks each value on its own, and reports the first fault."""
    if document.data is None:
        raise document.error((), "the file is empty")
    _refuse_newer_version(document, newest)
    try:
        return form.model_validate(document.data)
    except ValidationError as error:
        fault = error.errors()[0]
    place, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError):
        raise document.error(place, str(cause), key=cause.key)
    if fault["type"] == "missing":
        raise document.error(place[:-1], f"the key {place[-1]!r} is missing")
    raise document.error(place, str(cause or _MESSAGES.get(fault["type"], fault["msg"])))


def _refuse_newer_version(document: Document, newest: int) -> None:
    """Comes first, since a newer file's other keys would give a misleading error."""
    version = document.data.get("version") if isinstance(document.data, dict) else None
    if re.fullmatch("[0-9]{1,9}", str(version)) and int(str(version)) > newest:
        raise document.error(
            ("version",),
            f"format {version} is newer than format {newest}: upgrade wiresum to read it",
        )
