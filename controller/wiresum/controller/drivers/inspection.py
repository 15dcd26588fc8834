"""Reads a switch's counters, and reads and frees its slots by packet-out."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from wiresum import p4
from wiresum.controller.core.jobs import Job
from wiresum.controller.drivers.connection import Connection

# BMv2 silently drops what does not fit a queue of 64 packets.
_PACKETS_IN_FLIGHT = 32


class Slot(NamedTuple):
    position: int
    job_id: int
    epoch: int
    sequence: int
    ranks: frozenset[int]


async def read_events(connection: Connection, job_id: int) -> dict[str, int]:
    """What the switch has counted under a job id, for every job that has had it."""
    first = job_id * len(p4.EVENTS)
    cells = await connection.read_counter("job_events", range(first, first + len(p4.EVENTS)))
    return {event: cells[index][0] for index, event in enumerate(p4.EVENTS, first)}


async def ping(connection: Connection) -> None:
    """Returns once the pipeline has handled all earlier packet-outs."""
    await _read_pool(connection)


async def slots_held(connection: Connection, job_id: int) -> int:
    return (await _read_pool(connection, job_id))["held"]


async def last_evictors(connection: Connection, jobs: Iterable[Job]) -> dict[Job, int]:
    """The id of the job that last took a slot from each; 0 if none has."""
    return {job: (await _read_pool(connection, job.job_id))["last_evictor"] for job in jobs}


async def slots_in_use(connection: Connection) -> int:
    return (await _read_pool(connection))["in_use"]


async def live_slots(connection: Connection) -> list[Slot]:
    """The taken slots. They are read one by one, so this is no snapshot of a busy switch."""
    pool = await _read_pool(connection)
    end = pool["ever_used"] if pool["in_use"] else 0
    return [
        Slot(reply["index"], reply["job"], reply["epoch"], reply["sequence"], _ranks(reply))
        async for replies in _sweep(connection, p4.Operation.READ_SLOT, 0, end)
        for reply in replies
        if reply["epoch"]
    ]


async def free_slots(connection: Connection, job_id: int) -> None:
    """Frees every slot of a job whose packets the switch no longer admits."""
    pool = await _read_pool(connection, job_id)
    end = pool["ever_used"] if pool["held"] else 0
    async for replies in _sweep(connection, p4.Operation.FREE_SLOT, job_id, end):
        if any(reply["held"] == 0 for reply in replies):
            return


async def _read_pool(connection: Connection, job_id: int = 0) -> dict[str, int]:
    return await connection.ask(operation=p4.Operation.READ_POOL, index=0, job=job_id)


async def _sweep(
    connection: Connection, operation: p4.Operation, job_id: int, end: int
) -> AsyncIterator[list[dict[str, int]]]:
    for start in range(0, end, _PACKETS_IN_FLIGHT):
        indexes = range(start, min(start + _PACKETS_IN_FLIGHT, end))
        yield await asyncio.gather(
            *(connection.ask(operation=operation, index=index, job=job_id) for index in indexes)
        )


def _ranks(reply: dict[str, int]) -> frozenset[int]:
    bitmap = reply["ranks"]
    return frozenset(rank for rank in range(bitmap.bit_length()) if bitmap >> rank & 1)
