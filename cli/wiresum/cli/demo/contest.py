"""An urgent job beside busy ones: first on one uplink, and then on a switch with too few slots."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from wiresum.bench.congestion import two_racks
from wiresum.cli.demo.contender import CALL_BYTES, Progress
from wiresum.cli.demo.jobs import run_module
from wiresum.controller import reports
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, Testbed, start_fabric

SLOTS = 4
URGENT, RAISED, OTHER = "urgent", "busy1", "busy2"
_URGENT_PRIORITY, RAISED_PRIORITY = 5, 9
UPLINK_RATES = {"embedded": 100 * 10**6, "bmv2": 20 * 10**6}
_POLL_SECONDS = 0.05
_EVICTION_SECONDS = 5.0  # Under most policies, none ever comes.
_SETTLING_BITS, _TIMED_BITS = 40 * 10**6, 60 * 10**6  # on the uplink

_Span = tuple[float, float]


@dataclass(frozen=True)
class Contest:
    """Speeds are the bits of each job's tensors that were summed in a second."""

    sums_right: bool
    uplink_rate: int
    speed_alone: float  # the urgent job's
    speeds_together: dict[str, float]
    speeds_after_raise: dict[str, float]
    usage: list[reports.Usage]  # of the scarce slots
    preemptions: list[reports.Event]


def run_contest(options: FabricOptions) -> Contest:
    """Keeps the fabric, switch and policy of `options`, on links of its own with no faults."""
    options = FabricOptions(fabric=options.fabric, switch=options.switch, policy=options.policy)
    rate = UPLINK_RATES[options.switch]
    with contending(replace(options, topology=two_racks(3, rate)), RAISED, OTHER) as for_link:
        together = _timed_span(rate)
        for_link.client.set_priority(RAISED, RAISED_PRIORITY)
        after_raise = _timed_span(rate)
        for_link.stop_busy()
        alone = _timed_span(rate)
        for_link.stop(URGENT)
    with contending(replace(options, topology="star:4", slots=SLOTS), RAISED) as for_slots:
        deadline = time.monotonic() + _EVICTION_SECONDS
        for_slots.wait_until(lambda: for_slots.has_evicted() or time.monotonic() > deadline)
        for_slots.stop(URGENT, RAISED)
        usage = [each for name in for_slots.runs for each in for_slots.usage(name)]
        preemptions = [event for event in for_slots.client.events() if event.victim == RAISED]
    return Contest(
        sums_right=for_link.sums_right() and for_slots.sums_right(),
        uplink_rate=rate,
        speed_alone=for_link.speed(URGENT, alone),
        speeds_together={name: for_link.speed(name, together) for name in for_link.runs},
        speeds_after_raise={name: for_link.speed(name, after_raise) for name in for_link.runs},
        usage=usage,
        preemptions=preemptions,
    )


class _Jobs:
    """Jobs of two ranks that sum until they are stopped. Each has a host in each half."""

    def __init__(
        self, fabric: Testbed, client: Client, threads: ThreadPoolExecutor, names: Sequence[str]
    ) -> None:
        self.client = client
        self._fabric = fabric
        hosts = [host.name for host in fabric.topology.hosts]
        self.runs = {
            name: threads.submit(self._run, name, hosts[number :: len(names)])
            for number, name in enumerate(names)
        }

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Or until a job ends, as each does by itself in time. If it failed, raises its error."""
        while not condition() and not any(
            run.done() and run.result() for run in self.runs.values()
        ):
            time.sleep(_POLL_SECONDS)

    def are_running(self) -> bool:
        return sum(job.state == "running" for job in self.client.jobs()) == len(self.runs)

    def usage(self, name: str) -> Sequence[reports.Usage]:
        return self.client.counters(name).switches

    def has_evicted(self) -> bool:
        return any(usage.counters["evictions_made"] for usage in self.usage(URGENT))

    def stop(self, *names: str) -> None:
        for name in names:
            (self._fabric.directory / f"stop-{name}").touch()
        for name in names:
            self.runs[name].result()

    def stop_busy(self) -> None:
        """Once `RAISED` has been raised."""
        self.client.set_priority(OTHER, RAISED_PRIORITY)  # Or its last calls would crawl.
        self.stop(RAISED, OTHER)

    def sums_right(self) -> bool:
        return all(rank.sums_right for run in self.runs.values() for rank in run.result())

    def speed(self, name: str, span: _Span) -> float:
        ends = self.runs[name].result()[0].call_ends
        before, after = np.interp(span, ends, range(len(ends)))
        return float(8 * CALL_BYTES * (after - before) / (span[1] - span[0]))

    def _run(self, name: str, hosts: Sequence[str]) -> list[Progress]:
        stop_file = str(self._fabric.directory / f"stop-{name}")
        priority = _URGENT_PRIORITY if name == URGENT else 0
        lines = run_module(self._fabric, name, hosts, "contender", stop_file, priority)
        return [Progress(**json.loads(line)) for line in lines]


@contextmanager
def contending(options: FabricOptions, *busy: str) -> Iterator[_Jobs]:
    """Starts the urgent job and the `busy` ones on a fabric of their own."""
    with (
        ThreadPoolExecutor(1 + len(busy)) as threads,
        start_fabric(options) as fabric,
        Client(fabric.controller) as client,
    ):
        jobs = _Jobs(fabric, client, threads, [URGENT, *busy])
        jobs.wait_until(jobs.are_running)
        yield jobs


def _timed_span(rate: int) -> _Span:
    time.sleep(_SETTLING_BITS / rate)
    start = time.monotonic()
    time.sleep(_TIMED_BITS / rate)
    return start, time.monotonic()
