"""Meets through a key-value store.

A store may hold the keys of earlier meetings, since torchrun keeps its store when it restarts the
ranks, and its count of restarts differs between machines. So rank 0 announces a random topic, the
others speak under whichever topic they find, and each takes only an answer that quotes its own
random mark.
"""

import json
import secrets
from collections.abc import Callable
from typing import Any

from wiresum._errors import Error, InputError
from wiresum._job.meeting.party import Answerer, Meeting, Party
from wiresum.common.files import parse_json

_MARK_BYTES = 8

Put = Callable[[str, str], object]
Get = Callable[[str], str | None]


def meet_on_board(put: Put, get: Get, party: Party, words: str, answer: Answerer) -> str:
    """`get` returns None at once for a key that is not there."""
    announcement = f"wiresum/{party.job}/{party.size}"
    if party.rank == 0:
        return _lead(put, get, party, announcement, words, answer)
    mark, topic = secrets.token_hex(_MARK_BYTES), None
    for _ in party.polls():
        # Read first: once rank 0 has announced the next meeting, its answer to this one is there.
        announced = get(announcement)
        if topic and (posted := get(f"{topic}/answer")):
            marks, reply = _pair(posted, list)
            if mark in marks:
                return reply
        if announced != topic:
            topic = announced
            put(f"{topic}/{party.rank}", json.dumps([mark, words]))
    raise party.late("rank 0 did not come, or is waiting for another")


def _lead(put: Put, get: Get, party: Party, announcement: str, words: str, answer: Answerer) -> str:
    topic = f"wiresum/{secrets.token_hex(_MARK_BYTES)}"
    put(announcement, topic)
    heard: list[str | None] = [words, *[None] * (party.size - 1)]
    marks = []
    for _ in party.polls():
        for rank in range(party.size):
            if heard[rank] is None and (posted := get(f"{topic}/{rank}")):
                mark, heard[rank] = _pair(posted, str)
                marks.append(mark)
        if None not in heard:
            break
    reply = answer(heard)
    put(f"{topic}/answer", json.dumps([marks, reply]))
    return reply


def _pair(posted: str, first: type) -> tuple[Any, str]:
    match parse_json(posted, "a value in the ranks' store"):
        case [marks, str(text)] if isinstance(marks, first):
            return marks, text
    raise InputError(f"a value in the ranks' store is damaged: {posted[:40]!r}")


def in_store(store: Any) -> Meeting:
    """Meets through a `torch.distributed.Store`."""

    def get(key: str) -> str | None:
        return store.get(key).decode() if store.check([key]) else None

    def meeting(party: Party, words: str, answer: Answerer) -> str:
        try:
            return meet_on_board(store.set, get, party, words, answer)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise Error(f"PyTorch's store failed while the ranks were meeting: {cause}") from None

    return meeting
