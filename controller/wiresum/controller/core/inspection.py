"""What the controller needs of a switch, and the packet-outs that read and free its slots."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from wiresum import ControllerError, p4
from wiresum.controller.core.entries import Batch, Entry, MulticastGroup

Reply = dict[str, int]
"""The fields of a packet-in, by name."""


class RefusedGroupsError(ControllerError):
    def __init__(self, groups: list[MulticastGroup]) -> None:
        super().__init__("it has no room for more multicast groups")
        self.groups = groups


class SwitchConnection(Protocol):
    """A P4Runtime session, or a simulated switch. Every failure is a ControllerError."""

    async def read_entries(self) -> frozenset[Entry]:
        """All table entries and multicast groups. Default actions are not among them."""

    async def write(self, batch: Batch) -> None:
        """Applies a batch. Raises RefusedGroupsError only once all the rest of it is written."""

    async def read_events(self, job_id: int) -> dict[str, int]:
        """What the switch has counted under a job id, over all the jobs that have had that id."""

    async def ask(self, operation: p4.Operation, *, job: int = 0, index: int = 0) -> Reply:
        """Sends a packet-out, which must be safe to repeat, and returns the reply."""

    def ask_each(self, operation: p4.Operation, job: int, count: int) -> AsyncIterator[Reply]:
        """As `ask`, for each index below `count`. It may run ahead of the caller."""


class Slot(NamedTuple):
    position: int
    job_id: int
    epoch: int
    sequence: int
    domains: frozenset[int]


async def read_pool(connection: SwitchConnection, job_id: int = 0) -> Reply:
    """The slots that are `in_use` and were `ever_used`, and a job's `held` and `last_evictor`.

    It also serves as a ping, since the pipeline answers only after all earlier packet-outs.
    """
    return await connection.ask(p4.Operation.READ_POOL, job=job_id)


async def live_slots(connection: SwitchConnection) -> list[Slot]:
    """The taken slots. They are read one by one, so this is no snapshot of a busy switch."""
    pool = await read_pool(connection)
    count = pool["ever_used"] if pool["in_use"] else 0
    return [
        _slot(reply)
        async for reply in connection.ask_each(p4.Operation.READ_SLOT, 0, count)
        if reply["epoch"]
    ]


async def read_slot(connection: SwitchConnection, index: int) -> Slot:
    """A free slot has the epoch 0."""
    return _slot(await connection.ask(p4.Operation.READ_SLOT, index=index))


async def free_slots(connection: SwitchConnection, job_id: int) -> None:
    """Frees every slot of a job whose packets the switch no longer admits."""
    pool = await read_pool(connection, job_id)
    count = pool["ever_used"] if pool["held"] else 0
    async for reply in connection.ask_each(p4.Operation.FREE_SLOT, job_id, count):
        if not reply["held"]:
            return


def _slot(reply: Reply) -> Slot:
    bitmap = reply["ranks"]
    domains = frozenset(bit for bit in range(bitmap.bit_length()) if bitmap >> bit & 1)
    return Slot(reply["index"], reply["job"], reply["epoch"], reply["sequence"], domains)
