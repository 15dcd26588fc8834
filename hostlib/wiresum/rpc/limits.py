"""What a join may ask for. Workers check it for a quick error, and the controller again."""

from typing import Final, Literal

from wiresum._errors import InputError
from wiresum.common.files import MAX_NAME_LENGTH as MAX_NAME_LENGTH
from wiresum.common.files import is_name

PROTOCOL = 2  # The version of the packets, which workers, controller and switches must share.
MAX_RANKS = 2048
MAX_DOMAINS = 256
MAX_DOMAIN_RANKS = 16
MAX_MACHINE_BYTES = 256
MAX_WINDOW = 1024
MAX_REQUEST_BYTES = 1 << 20
PLANNING_SECONDS = 20.0
_MAX_UINT32 = (1 << 32) - 1
MAX_PRIORITY = _MAX_UINT32
AUTO: Final = "auto"

Priority = int | Literal["auto"]


def parse_priority(source: str, text: str) -> Priority:
    if text.strip().lower() == AUTO:
        return AUTO
    try:
        priority = int(text)
    except ValueError:
        raise InputError(f"{source} must be a whole number or auto, not {text[:40]!r}") from None
    _check_range("priority", priority)
    return priority


def _check_range(name: str, value: Priority | None) -> None:
    if isinstance(value, int) and not 0 <= value <= _MAX_UINT32:
        raise InputError(f"the {name} must be from 0 to {_MAX_UINT32}, not {value}")


def check_watch_seconds(seconds: float) -> None:
    if not 0.5 <= seconds <= 600:
        raise InputError(f"a job can be watched for 0.5 to 600 s, not {seconds:g}")


def check_job_name(job: str) -> None:
    if not is_name(job):
        raise InputError(
            f"a job's name has 1 to {MAX_NAME_LENGTH} printable characters, not {job[:40]!r}"
        )


def check_size(size: int) -> None:
    if not 1 <= size <= MAX_RANKS:
        raise InputError(f"a job's size must be from 1 to {MAX_RANKS}, not {size}")


def check_rank(rank: int, size: int) -> None:
    check_size(size)
    if not 0 <= rank < size:
        raise InputError(f"rank {rank} is out of range for a job of size {size}")


def check_join(
    *,
    job: str,
    rank: int,
    size: int,
    priority: Priority,
    quota: int | None,
    window: int | None,
    guarantee: int,
) -> None:
    check_job_name(job)
    check_rank(rank, size)
    for name, value in (("priority", priority), ("quota", quota), ("guarantee", guarantee)):
        _check_range(name, value)
    if quota is not None and guarantee > quota:
        raise InputError(f"the guarantee of {guarantee} slots is more than the quota of {quota}")
    if window is not None and not (1 <= window <= MAX_WINDOW and window & (window - 1) == 0):
        raise InputError(f"the window must be a power of two up to {MAX_WINDOW}, not {window}")
