"""Turns samples into figures, and says where a comparison would be unfair."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wiresum import p4
from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.layout import Layout
from wiresum.bench.measure import Samples
from wiresum.bench.settings import OURS, Settings
from wiresum.controller.topology import Host
from wiresum.sansio import INLINE_BYTES

JUDGED_FROM_BYTES = 1 << 20
FAIR_SHARE = 0.85
TCP_HEADERS = 20 + 32  # IPv4, and TCP with timestamps.


@dataclass(frozen=True, kw_only=True)
class Result:
    """One library at one size. docs/commands.md explains the fields."""

    seconds: float
    spread: float
    algbw: float
    busbw: float
    share_of_limit: float | None
    link_traffic: float | None
    most_sent: float | None
    most_received: float | None
    cpu_seconds: float
    ratio: float | None
    void: str | None
    samples: Samples


@dataclass(frozen=True, kw_only=True)
class Row:
    size: int
    count: int
    results: dict[str, Result]


def summarise(
    samples: Mapping[str, Samples], settings: Settings, hosts: Sequence[Host], mtu: int, count: int
) -> Row:
    """`hosts` has each rank's host."""
    layout = Layout([host.name for host in hosts])
    collective = COLLECTIVES[settings.collective]
    size = count * settings.item_bytes
    ours = statistics.median(samples[OURS].seconds)
    results = {}
    for library, taken in samples.items():
        seconds = statistics.median(taken.seconds)
        goodput = _goodput(library, hosts, mtu)
        load = collective.busiest_link[library]
        if library == OURS and not settings.is_summed_in_switches:
            load = collective.load_if_hosts_reduce or load
        moved = size * load(layout)
        if settings.in_16_bit_lanes(library) and size > INLINE_BYTES:
            moved *= 2 / settings.item_bytes
        share = moved / goodput / seconds if goodput and moved else None
        sent, received = (
            [total / (taken.calls * size) for total in by_host.values()]
            for by_host in (taken.sent_by_host, taken.received_by_host)
        )
        void = None
        if library != OURS and sum(received) < collective.least_received(layout):
            void = "its bytes did not all cross the links"
        elif library != OURS and share and size >= JUDGED_FROM_BYTES and share < FAIR_SHARE:
            void = f"it reached under {FAIR_SHARE:.0%} of its own limit"
        results[library] = Result(
            seconds=seconds,
            spread=(max(taken.seconds) - min(taken.seconds)) / seconds,
            algbw=size / seconds,
            busbw=size / seconds * collective.bus(layout.ranks),
            share_of_limit=share,
            link_traffic=statistics.mean(received) if received else None,
            most_sent=max(sent, default=None),
            most_received=max(received, default=None),
            cpu_seconds=statistics.median(taken.cpu_seconds),
            ratio=None if library == OURS else seconds / ours,
            void=void,
            samples=taken,
        )
    return Row(size=size, count=count, results=results)


def _goodput(library: str, hosts: Sequence[Host], mtu: int) -> float | None:
    """Bytes of payload a second on the slowest host link, if any is shaped."""
    if not (rates := [host.rate for host in hosts if host.rate]):
        return None
    if library == OURS:
        profile = p4.profile_for(mtu)
        payload, frame = profile.payload_bytes, profile.frame_bytes
    else:
        payload, frame = mtu - TCP_HEADERS, mtu + p4.ETHERNET_BYTES
    return min(rates) / 8 * payload / frame
