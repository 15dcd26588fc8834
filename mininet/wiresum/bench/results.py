"""Turns samples into figures, and says where a comparison would be unfair."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from wiresum import p4
from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.measure import Samples
from wiresum.bench.settings import OURS, Settings
from wiresum.controller.topology import Topology

JUDGED_FROM_BYTES = 1 << 20
FAIR_SHARE = 0.85

_TCP_HEADERS = 20 + 32  # IPv4, and TCP with timestamps.


@dataclass(frozen=True, kw_only=True)
class Result:
    """One library at one size. docs/commands.md explains the fields."""

    seconds: float
    spread: float
    algbw: float
    busbw: float
    share_of_limit: float | None
    link_traffic: float | None
    ratio: float | None
    void: str | None
    samples: Samples


@dataclass(frozen=True, kw_only=True)
class Row:
    size: int
    count: int
    results: dict[str, Result]


def summarise(
    samples: Mapping[str, Samples], settings: Settings, topology: Topology, ranks: int, count: int
) -> Row:
    collective = COLLECTIVES[settings.collective]
    size = count * settings.item_bytes
    ours = statistics.median(samples[OURS].seconds)
    results = {}
    for library, taken in samples.items():
        seconds = statistics.median(taken.seconds)
        goodput = _goodput(library, topology, ranks)
        moved = size * collective.busiest_link[library](ranks)
        share = moved / goodput / seconds if goodput else None
        traffic = None
        if taken.bytes_received is not None:
            traffic = taken.bytes_received / (taken.calls * ranks * size)
        void = None
        if library != OURS and (traffic or 0) * ranks < collective.least_received(ranks):
            void = "its bytes did not all cross the links"
        elif library != OURS and share and size >= JUDGED_FROM_BYTES and share < FAIR_SHARE:
            void = f"it reached under {FAIR_SHARE:.0%} of its own limit"
        results[library] = Result(
            seconds=seconds,
            spread=(max(taken.seconds) - min(taken.seconds)) / seconds,
            algbw=size / seconds,
            busbw=size / seconds * collective.bus(ranks),
            share_of_limit=share,
            link_traffic=traffic,
            ratio=None if library == OURS else seconds / ours,
            void=void,
            samples=taken,
        )
    return Row(size=size, count=count, results=results)


def _goodput(library: str, topology: Topology, ranks: int) -> float | None:
    """Bytes of payload a second on the slowest host link, if any is shaped."""
    if not (rates := [host.rate for host in topology.hosts[:ranks] if host.rate]):
        return None
    if library == OURS:
        profile = p4.profile_for(topology.mtu)
        payload, frame = profile.payload_bytes, profile.frame_bytes
    else:
        payload, frame = topology.mtu - _TCP_HEADERS, topology.mtu + p4.ETHERNET_BYTES
    return min(rates) / 8 * payload / frame
