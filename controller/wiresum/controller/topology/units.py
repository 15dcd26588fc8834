"""Rates, sizes and times as people write them."""

import re
from decimal import Decimal

from wiresum import InputError

_QUANTITY = re.compile(r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?\s*(\S*)")
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_RATE_UNITS = {
    prefix + suffix: 1000**power
    for prefix, power in _POWERS.items()
    for suffix in ("", "bit", "bits", "bps", "b/s", "bit/s", "bits/s")
    if prefix + suffix
}
_SIZE_UNITS = {
    prefix + suffix: base**power
    for prefix, power in _POWERS.items()
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "min": 60 * 10**9,
}
_LARGEST = 2**63 - 1


def parse_rate(text: str) -> int:
    """Bits per second, from `100mbit`, `100 Mbps` or `2.5Gbit/s`. `B/s` and `Bps` count bytes."""
    hint = "a rate: give a positive number and a unit, such as 100mbit or 10Gbps"
    rate = _quantity(text, _RATE_UNITS, hint)
    if text.strip().endswith(("B/s", "Bps")):
        rate *= 8
    if rate < 1:
        raise _refusal(text, hint)
    return int(rate)


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `10MB` (powers of 1000), or `16MiB` and `16M` (powers of 1024)."""
    return int(_quantity(text, _SIZE_UNITS, "a size: give bytes, or a unit as in 10MB or 64KiB"))


def parse_time(text: str) -> float:
    """Seconds, from `50us`, `2 ms` or `1.5s`. Only zero may come without a unit."""
    if re.fullmatch(r"0+\.?0*", text.strip()):
        return 0.0
    hint = "a time: give a number and a unit, such as 50us, 2ms or 1s"
    return float(_quantity(text, _NANOSECONDS, hint) / 10**9)


def _quantity(text: str, units: dict[str, int], hint: str) -> Decimal:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[3].lower() not in units:
        raise _refusal(text, hint)
    value = Decimal(match[1] + (match[2] or "")) * units[match[3].lower()]
    if value > _LARGEST:
        raise InputError(f"{text[:40]!r} is too large")
    return value


def _refusal(text: str, hint: str) -> InputError:
    return InputError(f"{text[:40]!r} is not {hint}")
