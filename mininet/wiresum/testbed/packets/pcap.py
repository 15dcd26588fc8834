"""The classic pcap format, which every tool reads. It has no room for a frame's port."""

import struct

_MAGIC = 0xA1B2C3D4
_VERSION = (2, 4)
_LONGEST_FRAME = 65535
_ETHERNET = 1
_RECORD = struct.Struct("=IIII")

FILE_HEADER = struct.pack("=IHH8xII", _MAGIC, *_VERSION, _LONGEST_FRAME, _ETHERNET)


def record(nanoseconds: int, frame: bytes) -> bytes:
    return _RECORD.pack(*divmod(nanoseconds // 1000, 10**6), len(frame), len(frame)) + frame
