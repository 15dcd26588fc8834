"""Rates, sizes and times as people write them."""

import re
from decimal import Decimal

from wiresum import InputError

_QUANTITY = re.compile(
    r"\+?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,3})?\s*(.{0,40})"
)
_GROUPED = re.compile(r"\+?[0-9]{1,3}(?:[\s_'][0-9]{3}){1,6}(?![0-9])")
_PREFIXES = {"": 1} | {
    prefix: base**power
    for power, (metric, binary) in enumerate(
        [("kilo", "kibi"), ("mega", "mebi"), ("giga", "gibi"), ("tera", "tebi")], start=1
    )
    for base, prefixes in ((1000, (metric, metric[0])), (1024, (binary, binary[0] + "i")))
    for prefix in prefixes
}
_RATE_UNIT = re.compile(
    rf"(?P<prefix>{'|'.join(_PREFIXES)})(?P<unit>bits?|bytes?|b|b?e|ige|)"
    r"(?P<per_second>ps| ?(?:/ ?|per )(?:s|secs?|second))?",
    re.IGNORECASE | re.ASCII,
)
_SIZE_UNITS = {
    prefix + unit: factor
    for prefix, factor in _PREFIXES.items()
    for unit in ("", "b", "byte", "bytes")
} | {letter: _PREFIXES[f"{letter}i"] for letter in "kmgt"}
_NANOSECONDS = {
    name: nanoseconds
    for nanoseconds, symbols, words in (
        (1, "ns", "nsec nanosecond"),
        (10**3, "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s", "usec microsecond"),
        (10**6, "ms", "msec millisecond"),
        (10**9, "s", "sec second"),
        (60 * 10**9, "", "min minute"),
        (3600 * 10**9, "h", "hr hour"),
        (86_400 * 10**9, "d", "day"),
    )
    for name in (*symbols.split(), *words.split(), *(f"{word}s" for word in words.split()))
}
_LARGEST = 2**63 - 1


def parse_rate(text: str) -> int:
    """Bits per second, from `100mbit`, `941 Mbits/sec` or `10GbE`. `MB/s` and `MBps` are bytes."""
    hint = "a rate: give a positive number and a unit, such as 100mbit or 10Gbps"
    number, written = _split(text, hint)
    match = _RATE_UNIT.fullmatch(written)
    if not match or not (match["prefix"] or match["unit"].lower().startswith("b")):
        raise _refusal(text, hint)
    prefix, unit, per_second = match.groups("")
    if per_second and not unit.lower().startswith("b"):
        raise _refusal(text, hint)
    # `10GB` is said of Ethernet as often as of bytes, and `mib` has lost the case that would tell.
    if (unit == "B" and not per_second) or (prefix[1:], unit, prefix.islower()) == ("i", "b", True):
        raise _ambiguity(text, f"write {prefix.title()}bit/s or {prefix.title()}B/s")
    # `MBPS` is `Mbps` in capitals.
    is_bytes = unit.lower().startswith("byte") or (unit == "B" and per_second != "PS")
    rate = _bounded(text, number * _PREFIXES[prefix.lower()] * (8 if is_bytes else 1))
    if rate < 1:
        raise _refusal(text, hint)
    return int(rate)


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `10MB` (powers of 1000), or `16MiB` and `16M` (powers of 1024)."""
    hint = "a size: give bytes, or a unit as in 10MB or 64KiB"
    number, unit = _split(text, hint)
    if (factor := _SIZE_UNITS.get(unit.lower())) is None:
        raise _refusal(text, hint)
    return int(_bounded(text, number * factor if factor > 1 else _whole(text, number)))


def parse_time(text: str) -> float:
    """Seconds, from `50us`, `2 ms`, `5 sec` or `1h`. Only zero may come without a unit."""
    hint = "a time: give a number and a unit, such as 50us, 2ms or 1s"
    number, unit = _split(text, hint)
    if not (number or unit):
        return 0.0
    if unit.lower() == "m":
        raise _ambiguity(text, "write ms or min")
    if unit.lower() not in _NANOSECONDS:
        raise _refusal(text, hint)
    return float(_bounded(text, number * _NANOSECONDS[unit.lower()]) / 10**9)


def parse_integer(text: str, least: int, most: int) -> int:
    hint = f"a whole number from {least} to {most}"
    number, unit = _split(text, hint)
    if unit or not least <= _whole(text, number) <= most or number % 1:
        raise _refusal(text, hint)
    return int(number)


def ambiguous_comma(text: str, otherwise: str = "") -> InputError:
    fix = "write decimals with a point, and thousands without a comma"
    return _ambiguity(text, f"{fix}; {otherwise}" if otherwise else fix)


def _split(text: str, hint: str) -> tuple[Decimal, str]:
    """The number and its unit."""
    plain = text.strip()
    if grouped := _GROUPED.match(plain):
        plain = re.sub("[^0-9]", "", grouped[0]) + plain[grouped.end() :]
    if not (match := _QUANTITY.fullmatch(plain)):
        raise _refusal(text, hint)
    if re.match(",[0-9]", plain[match.end(1) :]):
        raise ambiguous_comma(text)
    return Decimal(match[1] + (match[2] or "")), match[3]


def _whole(text: str, number: Decimal) -> Decimal:
    """Where nothing has fractions, the point in `1.024` may well mark thousands."""
    if re.match(r"\+?[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9eE])", text.strip()):
        raise _ambiguity(text, "write a whole number without a point")
    return number


def _bounded(text: str, value: Decimal) -> Decimal:
    if value > _LARGEST:
        raise InputError(f"{text[:40]!r} is too large")
    return value


def _refusal(text: str, hint: str) -> InputError:
    return InputError(f"{text[:40]!r} is not {hint}")


def _ambiguity(text: str, fix: str) -> InputError:
    return InputError(f"{text[:40]!r} is ambiguous: {fix}")
