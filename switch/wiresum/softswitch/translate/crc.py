"""The constants of native/crc.h. Polynomials are reflected: bit 0 is the highest power of x."""

from functools import cache


def _times_x(polynomial: int, remainder: int, times: int) -> int:
    for _ in range(times):
        remainder = remainder >> 1 ^ polynomial * (remainder & 1)
    return remainder


@cache
def crc_tables(polynomial: int) -> list[str]:
    row, tables = list(range(256)), []
    for _ in range(8):
        row = [_times_x(polynomial, remainder, 8) for remainder in row]
        tables.append(f"\n    {{{', '.join(map(hex, row))}}}")
    return tables


def crc_factors(polynomial: int, start: int, length: int) -> list[int]:
    """What `fixed_crc` needs for `length` bytes and the first remainder `start`."""
    # Long division of x^95: each bit that leaves the remainder is one of the quotient.
    reciprocal = sum((_times_x(polynomial, 1, bit) & 1) << bit for bit in range(64))
    following = [max(length - end, 0) for end in range(8, length + 8, 8)]
    return [
        polynomial << 1 | 1,
        reciprocal,
        _times_x(polynomial, start, 8 * length),
        *(_times_x(polynomial, 1, 8 * count) for count in following),
    ]
