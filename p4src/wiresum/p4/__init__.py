"""The data plane: the P4 program, p4c's output for it, and the constants that its users share.

`source/wiresum.p4` lists the program's controls in order, and `source/aggregation.p4` the steps of
summing. `compiled/` holds the JSON that both BMv2 and the embedded switch run, once for each
`Profile`. After changing the source, run `make p4`.

`EVENTS` names what each switch counts for each job. `source/events.p4` says how to add a counter.
"""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

SERVICE_PORT = 30547
CPU_PORT = 510
PROBE_ETHER_TYPE = 0x88B5
JOBS = 1024
TICKETS = 65536
BLOCK_BYTES = 1408
TICKET_BYTES = 47
_SLOT_HEADER_BYTES = 71  # With the slot's place on the free list.
ETHERNET_BYTES = 14
HEADER_BYTES = 64  # Our own, within UDP.
_IP_OVERHEAD_BYTES = 20 + 8 + HEADER_BYTES
FRAME_OVERHEAD_BYTES = ETHERNET_BYTES + _IP_OVERHEAD_BYTES

# The counter `job_events` has this event of a job at index `job * len(EVENTS) + position`.
EVENTS = (
    "merged",
    "taken",
    "completed",
    "bypassed",
    "passed",
    "evictions_made",
    "evictions_suffered",
    "sent_to_owner",
    "released",
    "marked",
    "dropped_old",
    "dropped_duplicate",
    "dropped_unknown_job",
    "dropped_not_member",
    "dropped_malformed",
    "dropped_no_route",
    "yielded",
)


class Operation(IntEnum):
    """What a packet-out asks for. source/inspection.p4 gives the replies."""

    SEND_FRAME = 1
    READ_POOL = 2
    READ_SLOT = 3
    FREE_SLOT = 4


@dataclass(frozen=True)
class Profile:
    """One compilation of the program. Register sizes are fixed when it is compiled."""

    name: str
    blocks: int
    slots: int

    @property
    def json_path(self) -> Path:
        return Path(__file__).parent / "compiled" / f"{self.name}.json"

    @property
    def p4info_path(self) -> Path:
        return self.json_path.with_suffix(".p4info.txtpb")

    @property
    def payload_bytes(self) -> int:
        return self.blocks * BLOCK_BYTES

    @property
    def slot_bytes(self) -> int:
        return self.payload_bytes + _SLOT_HEADER_BYTES

    @property
    def frame_bytes(self) -> int:
        return self.payload_bytes + FRAME_OVERHEAD_BYTES

    @property
    def least_mtu(self) -> int:
        return self.payload_bytes + _IP_OVERHEAD_BYTES


STANDARD = Profile("standard", blocks=1, slots=8192)
JUMBO = Profile("jumbo", blocks=6, slots=2048)
PROFILES = (STANDARD, JUMBO)


def profile_for(mtu: int) -> Profile:
    return JUMBO if mtu >= JUMBO.least_mtu else STANDARD
