"""Everything that a seed decides, as plain data."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import TypeVar

import ml_dtypes
import numpy as np

from wiresum import p4
from wiresum.controller.topology import JUMBO_MTU, Topology, load_topology
from wiresum.testbed.simulator.campaign.calls import Call, Message, Reduction
from wiresum.testbed.simulator.campaign.reference import BLOCK_VALUES
from wiresum.testbed.simulator.wires import Faults

T = TypeVar("T")

# Each choice with its weight. Small cases are the most frequent, since they are the quickest.
_FABRICS = {
    "star:2": 8,
    "star:4": 30,
    "star:8": 8,
    "leafspine:1,2,2": 10,
    "leafspine:2,2,2": 30,
    "leafspine:2,3,2": 8,
    "leafspine:2,4,8": 0.7,
    "star:32": 0.7,
    "fattree:4": 0.5,
}
_RANKS = {(2, 4): 80, (5, 8): 16, (9, 32): 2}
_WINDOWS = {1: 5, 2: 35, 4: 35, 8: 18, 16: 6, 64: 1}
_SLOTS = {0: 2, 1: 3, 2: 3, 4: 2, 8: 1, 256: 2}
_TYPES: dict[type, int] = {
    np.float32: 10,
    np.int32: 4,
    ml_dtypes.bfloat16: 1,
    np.float16: 1,
    np.float64: 1,
    np.int64: 1,
    np.uint8: 1,
}
_OPERATORS = {"sum": 14, "avg": 3, "min": 1, "max": 1, "prod": 1}
_MESSAGE_BYTES = {(0, 0): 1, (1, 3000): 8, (3000, 40_000): 4, (135_000, 200_000): 2}
_MOST_LOSS_PER_ROUND_TRIP = 0.4
_HOPS = {"star": 4, "leafspine": 8, "fattree": 12}
_MOST_CHUNKS_IN_FLIGHT = 256  # Over all ranks.


class Weather(StrEnum):
    CALM = "calm"  # No faults, and no timers either.
    ECHOING = "echoing"  # Frames are repeated and delayed, but none is lost.
    STORMY = "stormy"
    FATAL = "fatal"


class Mishap(StrEnum):
    RESTART = "switch restart"
    PARTITION = "passing partition"
    PAUSE = "stopped rank"
    MOVE = "change of tree"
    CUT_UPLINK = "cut uplink"
    DEATH = "dead rank"
    ABSENCE = "absent rank"
    LATENESS = "late rank"
    DESERTION = "early close"
    ISOLATION = "lasting partition"


_WEATHERS = {Weather.CALM: 3, Weather.ECHOING: 3, Weather.STORMY: 10, Weather.FATAL: 3}
_FATAL = (Mishap.DEATH, Mishap.ABSENCE, Mishap.LATENESS, Mishap.DESERTION, Mishap.ISOLATION)
_PASSING = tuple(mishap for mishap in Mishap if mishap not in _FATAL)


@dataclass(frozen=True)
class Incident:
    """Strikes `delay` seconds after `rank` reaches a step."""

    mishap: Mishap
    step: int
    rank: int
    delay: float
    duration: float
    choice: int  # Picks the switch, wire or direction.


@dataclass(frozen=True)
class Step:
    """Each rank computes, posts all the calls at once, and waits for them."""

    compute: tuple[float, ...]
    calls: tuple[Call, ...]


@dataclass(frozen=True)
class JobPlan:
    name: str
    hosts: tuple[str, ...]
    arrival: float
    priority: int
    quota: int | None
    window: int
    steps: tuple[Step, ...]
    incidents: tuple[Incident, ...]


@cache
def _topology(fabric: str, jumbo: bool, forwarder: int | None, uplink_rate: int | None) -> Topology:
    topology = load_topology(fabric)
    if uplink_rate:
        hosts = tuple(replace(host, rate=4 * uplink_rate) for host in topology.hosts)
        links = tuple(replace(link, rate=uplink_rate) for link in topology.links)
        topology = replace(topology, hosts=hosts, links=links)
    switches = list(topology.switches)
    if forwarder is not None:
        switches[forwarder] = replace(switches[forwarder], aggregate=False)
    return replace(topology, switches=tuple(switches), mtu=JUMBO_MTU if jumbo else topology.mtu)


class Scenario:
    def __init__(self, seed: int) -> None:
        self._random = chance = random.Random(seed)
        self.weather = self._pick(_WEATHERS)
        self.fabric = self._pick(_FABRICS)
        forwarder = chance.choice((0, -1)) if self._happens(0.08) else None
        self.rate = chance.choice((10**8, 10**9, 10**9, 10**10))
        # Slow uplinks make the controller stripe a job over several trees.
        uplink_rate = self.rate if self._happens(0.2) else None
        self.topology = _topology(self.fabric, self._happens(0.04), forwarder, uplink_rate)
        self.profile = p4.profile_for(self.topology.mtu)
        self.slots = self._pick(_SLOTS)
        self.delay = self._spread(1e-6, 3e-4)
        self.write_time = chance.choice((0, 1e-5, 1e-3))
        self.timeout = 10.0 if self.weather is Weather.FATAL else 60.0
        self.loses = self.weather in (Weather.STORMY, Weather.FATAL) and self._happens(0.9)
        self.queue = chance.choice((4, 16, 128, 512)) if self.loses else 2048
        self.faults = self._faults()
        count = self._pick({1: 11, 2: 8, 3: 1})
        self.jobs = [self._job(number) for number in range(count)]

    def __str__(self) -> str:
        lines = [
            f"{self.weather} weather on {self.fabric}: {self.profile.name} profile, "
            f"{self.slots} slots, {self.rate:g} bit/s, {self.delay:.2g} s, queues of {self.queue}",
            str(self.faults),
        ]
        for job in self.jobs:
            lines.append(f"{job.name}: window {job.window}, priority {job.priority}, {job.hosts}")
            for number, step in enumerate(job.steps):
                lines += [f"  step {number}: {call}" for call in step.calls]
            lines += [f"  {incident}" for incident in job.incidents]
        return "\n".join(lines)

    def _pick(self, weights: Mapping[T, float]) -> T:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _happens(self, probability: float) -> bool:
        return self._random.random() < probability

    def _spread(self, least: float, most: float) -> float:
        """Every order of magnitude is as likely."""
        return least * math.pow(most / least, self._random.random())

    def _faults(self) -> Faults:
        def sometimes(most: float, allowed: bool) -> float:
            return self._spread(most / 50, most) if allowed and self._happens(0.6) else 0

        # At worst a third of all round trips fail, whatever the number of hops.
        most_loss = _MOST_LOSS_PER_ROUND_TRIP / _HOPS[self.fabric.partition(":")[0]]
        echoes = self.loses or self.weather is Weather.ECHOING
        return Faults(
            loss=sometimes(most_loss, self.loses),
            corrupt=sometimes(most_loss / 3, self.loses),
            duplicate=sometimes(0.2, echoes),
            reorder=sometimes(0.5, echoes),
            late=sometimes(0.1, echoes),
            reorder_delay=self._spread(1e-5, 1e-2),
            late_delay=self._spread(1e-3, 0.8),
        )

    def _job(self, number: int) -> JobPlan:
        chance = self._random
        names = [host.name for host in self.topology.hosts]
        ranks = chance.randint(*(self._pick(_RANKS) if len(names) < 32 else (2, 32)))
        if ranks > len(names) or self._happens(0.1):
            hosts = chance.choices(names, k=ranks)
        else:
            hosts = chance.sample(names, ranks)
        window = self._pick(_WINDOWS)
        while window > 1 and ranks * window * self.profile.blocks > _MOST_CHUNKS_IN_FLIGHT:
            window //= 2
        # About how long the long reduction takes if nothing goes wrong.
        span = 5 * (window * self.profile.payload_bytes * 8 / self.rate + 8 * self.delay)
        calls = [self._call(ranks, window) for _ in range(chance.randint(0, 4))]
        calls.insert(chance.randint(0, min(1, len(calls))), self._reduction(ranks, window, True))
        steps = []
        while calls:
            together = chance.randint(1, 3)
            steps.append(Step(self._compute(ranks, span), tuple(calls[:together])))
            del calls[:together]
        mishaps = chance.choices(_PASSING, k=chance.randint(0, 2)) if self.loses else []
        if self.weather is Weather.FATAL and number == 0:
            mishaps.append(chance.choice(_FATAL))
        return JobPlan(
            name=f"job{number + 1}",
            hosts=tuple(hosts),
            arrival=span * chance.choice((0, 0, chance.random(), 10 * chance.random())),
            priority=chance.randint(0, 3),
            quota=chance.randint(0, 2) if self._happens(0.1) else None,
            window=window,
            steps=tuple(steps),
            incidents=tuple(self._incident(each, ranks, len(steps), span) for each in mishaps),
        )

    def _compute(self, ranks: int, span: float) -> tuple[float, ...]:
        jitter = self._random.choice((0, span / 10, span))
        times = [jitter * self._random.random() for _ in range(ranks)]
        if self._happens(0.1):
            times[self._random.randrange(ranks)] = self._spread(1e-3, 1)
        return tuple(times)

    def _incident(self, mishap: Mishap, ranks: int, steps: int, span: float) -> Incident:
        chance = self._random
        return Incident(
            mishap,
            step=0 if mishap is Mishap.ABSENCE else chance.randrange(steps),
            rank=chance.randrange(ranks),
            delay=span * chance.uniform(0, 1.5),
            duration=self._spread(span / 100, 0.4),
            choice=chance.getrandbits(16),
        )

    def _call(self, ranks: int, window: int) -> Call:
        chance = self._random
        if self._happens(0.6):
            return self._reduction(ranks, window, False)
        source, target = chance.sample(range(ranks), 2)
        length = chance.randint(*self._pick(_MESSAGE_BYTES))
        return Message(
            source=source,
            target=None if self._happens(0.35) else target,
            length=length,
            expected_length=chance.randint(0, 2 * length) if self._happens(0.05) else length,
            key=(0, chance.getrandbits(64)),
        )

    def _reduction(self, ranks: int, window: int, long: bool) -> Reduction:
        """A long one has over four windows of chunks."""
        chance = self._random
        dtype: np.dtype = np.dtype(self._pick(_TYPES))
        op = "sum" if long and self._happens(0.7) else self._pick(_OPERATORS)
        narrow = dtype.kind not in "iu" and dtype.itemsize <= 4 and self._happens(0.1)
        lanes = window * self.profile.blocks * BLOCK_VALUES * (1 + narrow)
        if long:
            dtype = np.dtype(np.float32) if dtype.itemsize not in (2, 4) else dtype
            op = op if op in ("sum", "avg") else "sum"
            count = chance.randint(4 * lanes, 5 * lanes)
        else:
            count = chance.randint(0, chance.choice((2, 70, 400, 2 * lanes)))
        is_scaled = op in ("sum", "avg") and dtype.kind not in "iu"
        lowest, highest = (-24, 12) if dtype == np.float16 else (-40, 40)
        if self._happens(0.1) and dtype != np.float16:
            lowest, highest = -149, 126
        specials = chance.randint(1, 3) if is_scaled and count and self._happens(0.15) else 0
        other_count = chance.choice((0, count + 1, 3 * lanes))
        disagrees = not long and other_count != count and self._happens(0.08)
        return Reduction(
            ranks=ranks,
            count=count,
            dtype=dtype,
            op=op,
            exact=self._happens(0.07),
            narrow=narrow,
            ring_voters=(chance.randrange(ranks),) if self._happens(0.2) else (),
            exponents=tuple(chance.randint(lowest, highest) * is_scaled for _ in range(5)),
            non_finite=tuple(
                (chance.randrange(ranks), chance.randrange(count), value)
                for value in chance.sample((math.inf, -math.inf, math.nan), specials)
            ),
            dissenter=(chance.randrange(ranks), other_count) if disagrees else None,
            salt=chance.getrandbits(32),
        )
