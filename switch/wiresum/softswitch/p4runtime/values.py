"""P4Runtime's byte strings and ids."""

from collections.abc import Mapping
from typing import TypeVar

from wiresum import InputError

_T = TypeVar("_T")


def decode(data: bytes, bits: int, name: str) -> int:
    """Leading zeros are allowed, however many."""
    value = int.from_bytes(data)
    if value >> bits:
        raise InputError(f"the value of {name} does not fit in {bits} bits")
    return value


def encode(value: int) -> bytes:
    """The canonical form: no leading zeros, but at least one byte."""
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)


def find(things: Mapping[int, _T], number: int, kind: str) -> _T:
    if number not in things:
        raise InputError(f"there is no {kind} with id {number}")
    return things[number]


def select(things: Mapping[int, _T], number: int, kind: str) -> list[_T]:
    """In a read, id 0 stands for all."""
    return [find(things, number, kind)] if number else list(things.values())
