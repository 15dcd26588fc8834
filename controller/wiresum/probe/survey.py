"""A whole probe, as each rank runs it, and what it found."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, permutations

import wiresum
from wiresum import InputError
from wiresum.probe.agent import Agent
from wiresum.probe.inference import FULL, Inference
from wiresum.probe.meter import Meter, Spread, TrafficSpentError, traffic_limit
from wiresum.probe.tree import Pair

_TIMEOUT = 120.0
_DURATIONS = (0.02, 10.0)


@dataclass(frozen=True)
class Settings:
    duration: float = 0.3
    """Seconds of each transfer."""
    traffic: int | None = None

    def __post_init__(self) -> None:
        if not _DURATIONS[0] <= self.duration <= _DURATIONS[1]:
            raise InputError(f"--duration must be from 20ms to 10s, not {self.duration:g}s")


@dataclass(frozen=True)
class Path:
    source: str
    target: str
    rate: Spread
    latency: Spread
    modelled_rate: float
    """What the inferred links give this pair."""


@dataclass(frozen=True)
class Bottleneck:
    senders: list[str]
    receivers: list[str]
    pairs: int
    """How many were tried at once."""
    rate: float
    """Their total then."""
    rate_apart: float
    """The sum of their rates when each is alone."""


@dataclass(frozen=True)
class InferredLink:
    source: str
    target: str
    rate: float
    delay: float


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Rates are bits per second and count whole frames, as a topology's do. Times are seconds."""

    hosts: list[str]
    pairs: list[Path]
    shared: list[Bottleneck]
    links: list[InferredLink]
    payload_share: float
    complete: bool
    """False if the limit on traffic ended the search for sharing."""
    bytes_sent: int
    traffic_limit: int
    seconds: float


def take_part(settings: Settings, announce: Callable[[str], None]) -> Survey | None:
    """Joins the launcher's job. Rank 0 announces the steps and gets the result."""
    with wiresum.init(timeout=_TIMEOUT) as comm:
        limit, agent = traffic_limit(comm.size, settings.traffic), Agent(comm)
        if comm.rank:
            agent.serve()
            return None
        hosts = agent.call_all("name")
        survey = None
        if len(set(hosts)) == len(hosts):
            survey = _lead(agent, hosts, settings.duration, limit, announce)
        agent.call_all("leave")
    require_distinct(hosts)
    return survey


def require_distinct(hosts: list[str]) -> None:
    for host in hosts:
        if hosts.count(host) > 1:
            raise InputError(f"a probe takes one worker on each host, and {host} has several")


def _lead(
    agent: Agent, hosts: list[str], duration: float, limit: int, announce: Callable[[str], None]
) -> Survey:
    start, ranks = time.monotonic(), range(len(hosts))
    meter = Meter(agent, len(hosts), duration, limit)

    def each(title: str, pairs: list[Pair], take: Callable[[Pair], Spread]) -> dict[Pair, Spread]:
        readings = {}
        for number, (a, b) in enumerate(pairs, 1):
            announce(f"{title}: pair {number} of {len(pairs)}, {hosts[a]} to {hosts[b]}")
            readings[a, b] = take((a, b))
        return readings

    latencies = each("Latency", list(combinations(ranks, 2)), meter.latency)
    latencies |= {(b, a): latency for (a, b), latency in latencies.items()}
    rates = each("Rate", list(permutations(ranks, 2)), meter.alone)
    alone = {pair: rate.median for pair, rate in rates.items()}
    least = {pair: latency.low for pair, latency in latencies.items()}
    inference, complete = Inference(alone, least, meter.together, announce), False
    with suppress(TrafficSpentError):
        inference.search()
        complete = True
    tree, share = inference.tree, agent.payload_share
    return Survey(
        hosts=hosts,
        pairs=[
            Path(
                hosts[a],
                hosts[b],
                Spread(rate.low / share, rate.median / share, rate.high / share),
                latencies[a, b],
                tree.total([(a, b)]) / share,
            )
            for (a, b), rate in rates.items()
        ],
        shared=_bottlenecks(inference, alone, hosts, share),
        links=[
            InferredLink(a, b, rate / share, delay)
            for a, b, rate, delay in tree.links(hosts, least)
        ],
        payload_share=share,
        complete=complete,
        bytes_sent=meter.sent,
        traffic_limit=limit,
        seconds=time.monotonic() - start,
    )


def _bottlenecks(
    inference: Inference, alone: Mapping[Pair, float], hosts: list[str], share: float
) -> list[Bottleneck]:
    found = []
    for side, pairs in inference.trials.items():
        rate, apart = inference.tree.rates[side], sum(alone[pair] for pair in pairs)
        if rate < FULL * apart:
            senders = [hosts[rank] for rank in sorted(side)]
            receivers = [host for host in hosts if host not in senders]
            found.append(Bottleneck(senders, receivers, len(pairs), rate / share, apart / share))
    return found
