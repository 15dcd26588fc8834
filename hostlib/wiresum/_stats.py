"""A communicator's counters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Stats(Mapping[str, int]):
    """This rank's totals since `init`, by attribute or by key. docs/library.md explains them."""

    bytes_sent: int
    bytes_received: int
    packets_sent: int
    packets_received: int
    packets_damaged: int
    packets_foreign: int
    chunks_in_switch: int
    chunks_on_host: int
    chunks_repaired: int
    chunks_marked: int
    retransmits: int
    repair_requests: int
    repair_timeouts: int
    repairs_from_cache: int
    repairs_collected: int
    segments_resent: int
    segment_timeouts: int
    collective_nanoseconds: int
    step_bytes: int
    collectives_planned: int
    values_zeroed: int = 0

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
