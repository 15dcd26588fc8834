"""A long link: passes packets between two TUN devices, each after the same delay.

As a script it takes the delay in seconds and the devices' open files. It uses only the standard
library, so that it starts quickly.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

_TUNSETIFF = 0x400454CA
_IFF_TUN, _IFF_NO_PI = 0x0001, 0x1000
_LARGEST_PACKET = 1 << 16
# Packets that are due within one tick leave together, which bounds the wakings of a busy link.
_TICK_SECONDS = 0.0005


def attach(device: int, name: str) -> None:
    """Makes an interface in the namespace in which `device` was opened."""
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI))


def _relay(delay: float, ends: tuple[int, int]) -> None:
    on_the_way: deque[tuple[float, int, bytes]] = deque()
    while True:
        if on_the_way:
            time.sleep(_TICK_SECONDS)
        else:
            select.select(ends, [], [])
        now = time.monotonic()
        for source, target in (ends, ends[::-1]):
            with suppress(BlockingIOError):
                while True:
                    on_the_way.append((now + delay, target, os.read(source, _LARGEST_PACKET)))
        while on_the_way and on_the_way[0][0] <= now + _TICK_SECONDS:
            with suppress(OSError):  # The interface is down.
                os.write(*on_the_way.popleft()[1:])


if __name__ == "__main__":
    with suppress(PermissionError):  # A real link does not wait for a busy processor.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    _relay(float(sys.argv[1]), (int(sys.argv[2]), int(sys.argv[3])))
