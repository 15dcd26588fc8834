"""Finds damage in a SQLite write-ahead log, where SQLite would quietly drop the latest changes.

The layout is that of "The Write-Ahead Log" in SQLite's file format document.
"""

import struct
from typing import BinaryIO

_HEADER = struct.Struct(">4I8s2I")  # magic, version, page size, checkpoint, salt, checksum
_FRAME = struct.Struct(">2I8s2I")  # page, size of the database if it commits, salt, checksum
_BYTE_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}
_LARGEST_PAGE = 65536


def damaged_from(log: BinaryIO) -> int | None:
    """The length of the part that holds whole changes, if what follows is cut or damaged."""
    header = log.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return 0
    magic, _, page_size, _, salt, *expected = _HEADER.unpack(header)
    order = _BYTE_ORDERS.get(magic)
    if order is None or page_size > _LARGEST_PAGE or page_size % 8:
        return 0
    if (checksum := _checksum(order, header[:-8], [0, 0])) != expected:
        return 0
    whole, is_intact, is_committed = log.tell(), True, True
    while frame := log.read(_FRAME.size + page_size):
        if len(frame) < _FRAME.size + page_size:
            return whole
        _, commits, frame_salt, *expected = _FRAME.unpack_from(frame)
        checksum = _checksum(order, frame[:8] + frame[_FRAME.size :], checksum)
        # A log is reused from its start, and older frames stay behind under another salt.
        is_intact = is_intact and frame_salt == salt and checksum == expected
        if is_intact:
            is_committed = bool(commits)
            whole = log.tell() if commits else whole
        elif commits and frame_salt == salt:
            return whole
    return None if is_committed else whole


def _checksum(order: str, data: bytes, start: list[int]) -> list[int]:
    first, second = start
    for even, odd in struct.iter_unpack(f"{order}2I", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return [first, second]
