"""A communicator's counters. Users' pickles name this module, so it must not move."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Stats(Mapping[str, int]):
    """A rank's counters, as `Communicator.stats` returns them. Read them by attribute or by key.

    All but `step_bytes` are totals since the communicator was made. A chunk is the part of a tensor
    that fits one packet. Its owner is the rank that completes its sum if no switch does.

    Attributes:
        bytes_sent, bytes_received, packets_sent, packets_received: Datagrams on the network, with
            wiresum's header but without those of UDP and IP. On a routed network they are the
            packets inside the datagrams.
        packets_damaged: Packets dropped because a check failed.
        packets_foreign: Packets dropped because they were not for this rank, or were forged or
            replayed.
        chunks_in_switch: Chunks of data whose sum a switch or a server completed.
        chunks_on_host: All other chunks of data.
        chunks_repaired: Chunks whose result came by repair.
        chunks_marked: Chunks whose result came with a congestion mark.
        retransmits: Contributions, results and segments of messages that were sent again.
        repair_requests, repair_timeouts: Results that this rank asked for, and retransmission
            timeouts while it waited for them. Waiting for a slow rank causes both.
        repairs_from_cache, repairs_collected: Requests that this rank answered as an owner, from a
            result that it held or by collecting the contributions again.
        segments_resent, segment_timeouts: Segments of messages that were sent again, and the
            retransmission timeouts that caused it.
        collective_nanoseconds: The time during which a collective was under way.
        step_bytes: The size of a training step as congestion control last learned it, or 0.
        collectives_planned: Calls that followed a plan.
        values_zeroed: Nonzero values that fixed point rounded to zero: this rank's, or where values
            travel as they are, those of the chunks that it owns.
        bytes_shared: What this rank gave to others on its host through shared memory.
        chunks_skipped: Chunks that no rank sent, since they were zero on all.
    """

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
    bytes_shared: int = 0
    chunks_skipped: int = 0

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
