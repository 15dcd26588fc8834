"""Checks what a policy answers, and says what is wrong in the terms of its author."""

import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from wiresum.controller.policies.base import Demand, Share
from wiresum.rpc.limits import MAX_PRIORITY

_FIELDS = ("priority", "guarantee", "quota")
_OPTIONAL = ("quota", "link_priority")


class AnswerError(Exception):
    """Its message goes on from "the policy NAME"."""


def checked_shares(answer: object, jobs: Sequence[Demand]) -> list[Share]:
    """What `divide` returned, with plain integers in each field."""
    if not isinstance(answer, Iterable) or isinstance(answer, Mapping | str):
        raise AnswerError(f"returned {reprlib.repr(answer)}, not a list with a Share for each job")
    # A generator may have no end.
    shares = list(islice(answer, len(jobs) + 1))
    if len(shares) != len(jobs):
        count = len(shares) if len(shares) < len(jobs) else f"more than {len(jobs)}"
        raise AnswerError(f"returned {count} shares for {len(jobs)} jobs")
    return list(map(_checked_share, shares, jobs))


def checked_window(answer: object, wanted: int, job: str) -> int:
    """What `choose_window` returned."""
    window = _whole(answer)
    if window is None or not 1 <= window <= wanted or window.bit_count() != 1:
        raise AnswerError(
            f"gave job {job!r} window={reprlib.repr(answer)}, "
            f"but window must be a power of two from 1 to {wanted}"
        )
    return window


def _checked_share(share: Any, job: Demand) -> Share:
    try:
        priority, guarantee, quota = share.priority, share.guarantee, share.quota
    except AttributeError:
        raise AnswerError(
            f"gave job {job.name!r} {reprlib.repr(share)}, not a Share({', '.join(_FIELDS)})"
        ) from None
    link_priority = getattr(share, "link_priority", None)  # A look-alike may lack it.
    return Share(
        _checked_field(job, "priority", priority),
        _checked_field(job, "guarantee", guarantee),
        None if quota is None else _checked_field(job, "quota", quota),
        None if link_priority is None else _checked_field(job, "link_priority", link_priority),
    )


def _checked_field(job: Demand, field: str, value: object) -> int:
    if (number := _whole(value)) is not None and 0 <= number <= MAX_PRIORITY:
        return number
    allowed = f"{'None or ' if field in _OPTIONAL else ''}an integer from 0 to {MAX_PRIORITY}"
    hint = ": divide with //, or use round()" if isinstance(value, float) else ""
    raise AnswerError(
        f"gave job {job.name!r} {field}={reprlib.repr(value)}, but {field} must be {allowed}{hint}"
    )


def _whole(value: Any) -> int | None:
    try:
        return operator.index(value)
    except TypeError:
        return None
