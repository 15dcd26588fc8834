"""Everything that a seed decides, as plain data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from wiresum import p4
from wiresum.controller.topology import JUMBO_MTU, Topology, load_topology
from wiresum.softswitch.config import HOST_QUEUE
from wiresum.testbed.simulator.campaign.calls import Call
from wiresum.testbed.simulator.campaign.drawing import (
    Dice,
    call_for_surveys,
    draw_calls,
    leave_lanes_to_job,
    narrow_to_eight_bits,
)
from wiresum.testbed.simulator.campaign.reference import BLOCK_VALUES
from wiresum.testbed.simulator.wires import Faults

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
SLOTS = {0: 2, 1: 3, 2: 3, 4: 2, 8: 1, 256: 2}
_LANES = {32: 7, 16: 1}
_ALGORITHMS = {"switch": 4, "auto": 3, "plan": 3}
# Planning is slow, so jobs with plans keep to a few placements, whose plans are cached.
_PLANNED_FABRICS = ("star:4", "leafspine:1,2,2", "leafspine:2,2,2")
_PLANNED_HOSTS = ("h1", "h3", "h2", "h4")
_MOST_LOSS_PER_ROUND_TRIP = 0.4
_HOPS = {"star": 4, "leafspine": 8, "fattree": 12}
_MOST_CHUNKS_IN_FLIGHT = 256  # Over all ranks.


class Weather(StrEnum):
    """How badly a seed's fabric behaves."""

    CALM = "calm"  # No faults, and no timers either.
    ECHOING = "echoing"  # Frames are repeated and delayed, but none is lost.
    STORMY = "stormy"  # Frames are lost too, and mishaps come and pass.
    FATAL = "fatal"  # As stormy, and one rank fails for good.


class Mishap(StrEnum):
    """What can befall a job, beside the faults of single frames."""

    RESTART = "switch restart"
    PARTITION = "passing partition"
    PAUSE = "stopped rank"
    MOVE = "change of tree"
    CUT_UPLINK = "cut uplink"
    SERVER_JOINS = "server that joins"
    SERVER_LEAVES = "server that leaves"
    SERVER_DIES = "server that dies"
    NEW_MTU = "change of MTU"
    DEATH = "dead rank"
    ABSENCE = "absent rank"
    LATENESS = "late rank"
    DESERTION = "early close"
    ISOLATION = "lasting partition"


WEATHERS = {Weather.CALM: 3, Weather.ECHOING: 3, Weather.STORMY: 10, Weather.FATAL: 3}
_FATAL = (Mishap.DEATH, Mishap.ABSENCE, Mishap.LATENESS, Mishap.DESERTION, Mishap.ISOLATION)
_PASSING = (Mishap.RESTART, Mishap.PARTITION, Mishap.PAUSE, Mishap.MOVE, Mishap.CUT_UPLINK)


@dataclass(frozen=True)
class Incident:
    """A mishap that strikes `delay` seconds after `rank` reaches a step."""

    mishap: Mishap
    step: int
    rank: int
    delay: float
    duration: float
    choice: int  # Picks the switch, wire or direction.


@dataclass(frozen=True)
class Step:
    """Each rank computes, and then makes the calls: one by one, or all at once before it waits."""

    compute: tuple[float, ...]
    calls: tuple[Call, ...]
    is_blocking: bool


@dataclass(frozen=True)
class JobPlan:
    """One job: where and when it runs, what its ranks do, and what befalls it."""

    name: str
    hosts: tuple[str, ...]
    isolated: tuple[int, ...]  # The ranks that cannot share memory.
    arrival: float
    priority: int
    quota: int | None
    window: int
    algorithm: str
    lanes: int
    has_subgroup: bool
    marks_steps: bool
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


class Scenario(ABC):
    """The network, faults and jobs of one seed. It prints as the heading of a replay."""

    weather: Weather
    profile: p4.Profile
    host_names: list[str]
    rate: int
    delay: float
    mtu: int
    has_timers = True
    _can_plan = False
    _windows = _WINDOWS

    def _draw_faults(self, dice: Dice, seed: int, hops: int) -> None:
        """`hops` is the most wires that a chunk and its result cross."""
        self.write_time = dice.choice((0, 1e-5, 1e-3))
        self.timeout = 10.0 if self.weather is Weather.FATAL else 60.0
        self.loses = self.weather in (Weather.STORMY, Weather.FATAL) and dice.happens(0.9)
        self.queue = dice.choice((4, 16, 128, 512)) if self.loses else 2048
        self.faults = self._faults(dice, hops)
        # Dice of their own, so that tests can name a seed for the rest of what it draws.
        self._lanes_dice = Dice(f"{seed} lanes")
        self._eight_bit_dice = Dice(f"{seed} eight bits")
        self._survey_dice = Dice(f"{seed} surveys")
        sharing = self._sharing_dice = Dice(f"{seed} sharing")
        self.sharing_loss = sharing.spread(1e-3, 0.05) if self.loses and sharing.happens(0.5) else 0

    def _draw_jobs(self, dice: Dice) -> None:
        count = dice.pick({1: 11, 2: 8, 3: 1})
        # Jobs that share the network all sum in the switches, so that they fight over slots.
        algorithm = dice.pick(_ALGORITHMS) if count == 1 else "switch"
        self.jobs = [self._job(dice, number, algorithm) for number in range(count)]

    @abstractmethod
    def _describe_network(self) -> str: ...

    @abstractmethod
    def _passing_mishaps(self, dice: Dice) -> list[Mishap]: ...

    def _chunks(self, dice: Dice, window: int, ranks: int) -> int:
        """A job's long reduction has four or five times as many."""
        return window

    def __str__(self) -> str:
        lines = [
            f"{self.weather} weather on {self._describe_network()}, "
            f"{self.rate:g} bit/s, {self.delay:.2g} s, queues of {self.queue}",
            f"{self.faults}, and {self.sharing_loss:.2g} lost in shared memory",
        ]
        for job in self.jobs:
            lines.append(str(replace(job, steps=(), incidents=())))
            for number, step in enumerate(job.steps):
                form = "blocking" if step.is_blocking else "non-blocking"
                lines += [f"  step {number}, {form}: {call}" for call in step.calls]
            lines += [f"  {incident}" for incident in job.incidents]
        return "\n".join(lines)

    def _faults(self, dice: Dice, hops: int) -> Faults:
        def sometimes(most: float, allowed: bool) -> float:
            return dice.spread(most / 50, most) if allowed and dice.happens(0.6) else 0

        if self.weather is Weather.ECHOING and dice.happens(0.4):
            # Ranks drift apart by a round trip or two, and many copies from earlier windows arrive
            # in that gap, while a slot is half filled.
            rtt = 8 * (self.delay + self.mtu * 8 / self.rate)
            return Faults(
                reorder=0.5, reorder_delay=2 * rtt, late=0.3, late_delay=min(100 * rtt, 0.8)
            )
        # At worst a third of all round trips fail, whatever the number of hops.
        most_loss = _MOST_LOSS_PER_ROUND_TRIP / hops
        echoes = self.loses or self.weather is Weather.ECHOING
        return Faults(
            loss=sometimes(most_loss, self.loses),
            corrupt=sometimes(most_loss / 3, self.loses),
            duplicate=sometimes(0.2, echoes),
            reorder=sometimes(0.5, echoes),
            late=sometimes(0.1, echoes),
            reorder_delay=dice.spread(1e-5, 1e-2),
            late_delay=dice.spread(1e-3, 0.8),
        )

    def _job(self, dice: Dice, number: int, algorithm: str) -> JobPlan:
        names = self.host_names
        ranks = dice.randint(*(dice.pick(_RANKS) if len(names) < 32 else (2, 32)))
        if ranks > len(names) or dice.happens(0.1):
            hosts = dice.choices(names, k=ranks)
        else:
            hosts = dice.sample(names, ranks)
        sharing = self._sharing_dice
        if sharing.happens(0.2):
            hosts = sharing.choices(hosts[: sharing.randint(1, ranks)], k=ranks)
        isolated = sharing.sample(range(ranks), sharing.randint(0, ranks) * sharing.happens(0.2))
        if algorithm == "plan" and self._can_plan and ranks <= len(_PLANNED_HOSTS):
            hosts = list(_PLANNED_HOSTS[:ranks])
        elif algorithm == "plan":
            algorithm = "switch"
        members = dice.randint(1, ranks) if algorithm != "plan" and dice.happens(0.1) else 0
        window = dice.pick(self._windows)
        while window > 1 and ranks * window * self.profile.blocks > _MOST_CHUNKS_IN_FLIGHT:
            window //= 2
        chunks = self._chunks(dice, window, ranks)
        sending = window * self.profile.payload_bytes * 8 / self.rate
        # About how long the long reduction takes if nothing goes wrong.
        span = 5 * (sending + 8 * self.delay) * (chunks / window)
        calls = draw_calls(dice, ranks, chunks * self.profile.blocks * BLOCK_VALUES, members)
        if (lanes := self._lanes_dice.pick(_LANES)) == 16:
            leave_lanes_to_job(self._lanes_dice, calls)
        if algorithm != "plan":  # Such jobs are rare, and a plan sums only 32-bit lanes.
            narrow_to_eight_bits(self._eight_bit_dice, calls)
        call_for_surveys(self._survey_dice, calls, self.profile.blocks * BLOCK_VALUES)
        steps = []
        while calls:
            together = dice.randint(1, 3)
            steps.append(
                Step(_compute(dice, ranks, span), tuple(calls[:together]), dice.happens(0.3))
            )
            del calls[:together]
        mishaps = self._passing_mishaps(dice)
        if self.weather is Weather.FATAL and number == 0:
            mishaps.append(dice.choice(_FATAL))
        return JobPlan(
            name=f"job{number + 1}",
            hosts=tuple(hosts),
            isolated=tuple(isolated),
            arrival=span * dice.choice((0, 0, dice.random(), 10 * dice.random())),
            priority=dice.randint(0, 3),
            quota=dice.randint(0, 2) if dice.happens(0.1) else None,
            window=window,
            algorithm=algorithm,
            lanes=lanes,
            has_subgroup=members > 0,
            marks_steps=dice.happens(0.2),
            steps=tuple(steps),
            incidents=tuple(_incident(dice, each, ranks, len(steps), span) for each in mishaps),
        )


class CabledScenario(Scenario):
    def __init__(self, seed: int) -> None:
        dice = Dice(seed)
        self.weather = dice.pick(WEATHERS)
        self.has_timers = self.weather is not Weather.CALM
        # Without timers nothing repairs a drop, and all of a host's ranks may send at once.
        self.host_queue = HOST_QUEUE * (1 if self.has_timers else 4)
        self.fabric = dice.pick(_FABRICS)
        forwarder = dice.choice((0, -1)) if dice.happens(0.08) else None
        self.rate = dice.choice((10**8, 10**9, 10**9, 10**10))
        # Slow uplinks make the controller stripe a job over several trees.
        uplink_rate = self.rate if dice.happens(0.2) else None
        self.topology = _topology(self.fabric, dice.happens(0.04), forwarder, uplink_rate)
        self._can_plan = self.fabric in _PLANNED_FABRICS and forwarder is None and not uplink_rate
        self.profile = p4.profile_for(self.topology.mtu)
        self.slots = dice.pick(SLOTS)
        self.delay = dice.spread(1e-6, 3e-4)
        self.mtu, self.host_names = self.topology.mtu, [host.name for host in self.topology.hosts]
        self._draw_faults(dice, seed, _HOPS[self.fabric.partition(":")[0]])
        self._draw_jobs(dice)

    def _describe_network(self) -> str:
        return f"{self.fabric}: {self.profile.name} profile, {self.slots} slots"

    def _passing_mishaps(self, dice: Dice) -> list[Mishap]:
        return dice.choices(_PASSING, k=dice.randint(0, 2)) if self.loses else []


def _compute(dice: Dice, ranks: int, span: float) -> tuple[float, ...]:
    jitter = dice.choice((0, span / 10, span))
    times = [jitter * dice.random() for _ in range(ranks)]
    if dice.happens(0.1):
        times[dice.randrange(ranks)] = dice.spread(1e-3, 1)
    return tuple(times)


def _incident(dice: Dice, mishap: Mishap, ranks: int, steps: int, span: float) -> Incident:
    return Incident(
        mishap,
        step=0 if mishap is Mishap.ABSENCE else dice.randrange(steps),
        rank=dice.randrange(ranks),
        delay=span * dice.uniform(0, 1.5),
        duration=dice.spread(min(span / 100, 0.4), 0.4),
        choice=dice.getrandbits(16),
    )
