"""Checks a document against a form. Topology, graph, jobs and workload files share this."""

import difflib
import re
from collections.abc import Callable
from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, PlainValidator, ValidationError, model_validator

from wiresum.controller.topology.document import Document
from wiresum.controller.topology.units import parse_rate, parse_time

_T = TypeVar("_T")
_File = TypeVar("_File", bound=BaseModel)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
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
        return parse(value)

    return PlainValidator(validate)


def integer(least: int, most: int) -> PlainValidator:
    def parse(text: str) -> int:
        match = re.fullmatch(r"\+?([0-9]{1,20})(\.0*)?", text)
        if not match or not least <= int(match[1]) <= most:
            raise ValueError(f"{text[:40]!r} is not a whole number from {least} to {most}")
        return int(match[1])

    return scalar(parse)


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"{text[:40]!r} is not a name: use up to 63 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit"
        )
    return text


Name = Annotated[str, scalar(_name)]
Rate = Annotated[int, scalar(parse_rate)]
Delay = Annotated[float, scalar(parse_time)]


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about a misspelt word, or nothing."""
    close = difflib.get_close_matches(word[:63].lower(), known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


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
        return {key: value for key, value in data.items() if value is not None}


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
