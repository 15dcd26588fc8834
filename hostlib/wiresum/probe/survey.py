"""A whole probe, as each rank runs it, and what it found."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from wiresum._calls.collectives import Collectives
from wiresum._errors import InputError
from wiresum._job.membership import Membership
from wiresum.probe.agent import Agent
from wiresum.probe.inference import FULL, Inference
from wiresum.probe.meter import LimitReachedError, Meter, Spread, traffic_limit
from wiresum.probe.pairs import by_use, rounds, with_estimates
from wiresum.probe.tree import Pair

_DURATIONS = (0.02, 10.0)


@dataclass(frozen=True)
class Settings:
    duration: float = 0.3
    """Seconds of each transfer."""
    traffic: int | None = None
    seconds: float = math.inf
    """The most to take in all. Pairs for which that leaves no time are estimated."""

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
    """False if a limit ended the search for sharing."""
    bytes_sent: int
    traffic_limit: int
    seconds: float


def take_part(
    comm: Collectives, membership: Membership, settings: Settings, announce: Callable[[str], None]
) -> Survey | None:
    """Rank 0 announces the steps, and gets the result or a LimitReachedError."""
    limit, agent = traffic_limit(comm.size, settings.traffic), Agent(comm, membership)
    if comm.rank:
        agent.serve()
        return None
    try:
        hosts = agent.call_all("name")
        require_distinct(hosts)
        survey = _lead(agent, hosts, settings, limit, announce)
    except (InputError, LimitReachedError):
        agent.call_all("leave")
        raise
    agent.call_all("leave")
    return survey


def require_distinct(hosts: list[str]) -> None:
    for host in hosts:
        if hosts.count(host) > 1:
            raise InputError(f"a probe takes one worker on each host, and {host} has several")


def _lead(
    agent: Agent, hosts: list[str], settings: Settings, limit: int, announce: Callable[[str], None]
) -> Survey:
    start = time.monotonic()
    meter = Meter(agent, len(hosts), settings.duration, limit, start + settings.seconds)
    announce("Latency")
    latencies: dict[Pair, Spread] = {}
    for pairs in rounds(len(hosts)):
        latencies |= meter.latencies(pairs)
    least = {pair: latency.low for pair, latency in latencies.items()}
    needed, others = by_use(len(hosts), least)
    rates = {}
    for number, (a, b) in enumerate([*needed, *others], 1):
        # Half of the time is kept for the search for sharing.
        if number > len(needed) and time.monotonic() > start + settings.seconds / 2:
            break
        announce(f"Rate: pair {number} of {len(latencies)}, {hosts[a]} to {hosts[b]}")
        rates[a, b] = meter.alone((a, b))
    rates = dict(sorted(rates.items()))
    alone = {pair: rate.median for pair, rate in rates.items()}
    inference, complete = Inference(alone, least, meter.together, announce), False
    with suppress(LimitReachedError):
        inference.search()
        complete = True
    tree, share = inference.tree, agent.payload_share()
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
        shared=_bottlenecks(inference, with_estimates(len(hosts), alone), hosts, share),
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
