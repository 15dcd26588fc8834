"""Runs ip, tc, nft and their like, words the command that shapes a link, and reads its counts."""

import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from wiresum import DeadlineError, Error

_COMMAND_SECONDS = 60
_LEAST_BURST_SECONDS, _MOST_BURST_SECONDS = 0.002, 0.008
_BURST_BYTES = 100_000

# On a slower link the shaper's bucket holds too few bursts of 64 KiB to keep its rate.
OFFLOAD_FROM_RATE = 500 * 10**6


def run_tool(prefix: Sequence[str], command: Sequence[str], lines: Iterable[str] = ()) -> str:
    """Returns what it printed. `prefix` enters a namespace, and `lines` are its input."""
    try:
        result = subprocess.run(
            [*prefix, *command],
            input="".join(line + "\n" for line in lines),
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise DeadlineError(f"{command[0]} did not finish in {_COMMAND_SECONDS} s") from None
    if result.returncode:
        raise Error(f"{command[0]} failed: {' '.join(result.stderr.split())[:300]}")
    return result.stdout


def shaper(interface: str, rate: int, frame_bytes: int, queue_bytes: int) -> str:
    """The tc command that limits an interface to `rate`.

    With a smaller burst the link would idle whenever the timer fires late, which on a busy
    virtual machine it does by milliseconds. A larger burst would flood the next queue.
    """
    least, most = rate / 8 * _LEAST_BURST_SECONDS, rate / 8 * _MOST_BURST_SECONDS
    burst = int(min(max(min(_BURST_BYTES, most), least, 2 * frame_bytes), 2**30))
    limit = burst + queue_bytes
    return f"qdisc replace dev {interface} root tbf rate {rate}bit burst {burst} limit {limit}"


def interface_bytes(pid: int, interface: str) -> tuple[int, int]:
    """What an interface in the namespace of this process has sent and received."""
    rows = (line.partition(":") for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines())
    counters = next(numbers for name, _, numbers in rows if name.strip() == interface).split()
    return int(counters[8]), int(counters[0])
