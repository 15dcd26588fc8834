"""Turns transfers into rates, within limits on traffic and time."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wiresum._errors import InputError
from wiresum.common.elements import Array
from wiresum.probe.agent import Agent, Sample
from wiresum.probe.tree import Pair

_TRAFFIC_PER_PAIR = 128 * 10**6
_LEAST_TRAFFIC_PER_PAIR = 10**6
_SMALLEST_TRANSFER, _LARGEST_TRANSFER = 32 * 1024, 256 * 2**20
_MOST_GROWTH = 16
_TRIES = 3
_STEADY = 0.06
_WINDOWS = 32
_LEAST_ROUND_TRIPS = 8  # A shorter transfer would end before its window had grown.


class LimitReachedError(Exception):
    """The next experiment would pass a limit."""


@dataclass(frozen=True)
class Spread:
    """The 10th, 50th and 90th percentiles."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(*map(float, np.percentile(values, [10, 50, 90])))


def traffic_limit(hosts: int, given: int | None) -> int:
    if hosts < 2:
        raise InputError(f"a probe needs two or more workers, not {hosts}")
    pairs = hosts * (hosts - 1)
    if given is not None and given < pairs * _LEAST_TRAFFIC_PER_PAIR:
        raise InputError(
            f"--traffic is too small for {hosts} workers: "
            f"give {pairs * _LEAST_TRAFFIC_PER_PAIR // 10**6}MB or more"
        )
    return given or pairs * _TRAFFIC_PER_PAIR


class Meter:
    """Rates are bits of payload per second."""

    def __init__(
        self, agent: Agent, hosts: int, seconds: float, limit: int, deadline: float = math.inf
    ) -> None:
        self.sent = 0
        self._deadline = deadline
        self._round_trips: dict[Pair, float] = {}
        self._agent = agent
        self._seconds = seconds
        self._limit = limit
        # Half of the traffic is kept for the search for sharing.
        self._pair_allowance = limit // (2 * hosts * (hosts - 1))
        self._largest = min(self._pair_allowance // 2, _LARGEST_TRANSFER)

    def latencies(self, pairs: Sequence[Pair]) -> dict[Pair, Spread]:
        """Half a round trip in seconds, both ways, for pairs that have no host in common."""
        answers, found = self._call("ping", pairs), {}
        for a, b in pairs:
            found[a, b] = found[b, a] = Spread.of([rtt / 2 for rtt in answers[a]])
            self._round_trips[a, b] = self._round_trips[b, a] = min(answers[a])
        return found

    def alone(self, pair: Pair) -> Spread:
        """One pair's rate. An unsteady reading is taken again, and the fastest counts."""
        limit = self.sent + self._pair_allowance
        size, seconds = _SMALLEST_TRANSFER, self._seconds_for([pair])
        readings: list[Spread] = []
        while len(readings) < _TRIES and self.sent + size <= limit:
            lasted, series = self._transfer({pair: size})
            latest = rate_of(series[pair[1]], lasted)
            if lasted >= seconds * 2 / 3 or size == self._largest:
                readings.append(latest)
                if latest.high - latest.low <= _STEADY * latest.median:
                    break
            size = self._fit(min(latest.median / 8 * seconds, size * _MOST_GROWTH))
        return max(readings or [latest], key=lambda reading: reading.median)

    def together(self, expected: Mapping[Pair, float]) -> dict[int, float]:
        """What each receiver gets while all the pairs send. `expected` only sizes the transfers."""
        seconds = self._seconds_for(expected)
        sizes = {pair: self._fit(rate / 8 * seconds) for pair, rate in expected.items()}
        for _ in range(_TRIES):
            lasted, series = self._transfer(sizes)
            if lasted >= seconds / 2 or self._largest in sizes.values():
                break
            sizes = {pair: self._fit(size * seconds / lasted) for pair, size in sizes.items()}
        rates = {target: rate_of(samples, lasted).median for target, samples in series.items()}
        # Flows that take turns on a link have medians that add up to more than it ever carried.
        total = float(np.median(sum(_windows(samples, lasted) for samples in series.values())))
        scale = min(total / sum(rates.values()), 1) or 1
        return {target: rate * scale for target, rate in rates.items()}

    def _seconds_for(self, pairs: Iterable[Pair]) -> float:
        longest = max(self._round_trips.get(pair, 0.0) for pair in pairs)
        return max(self._seconds, _LEAST_ROUND_TRIPS * longest)

    def _call(self, task: str, argument: object) -> list[Any]:
        if time.monotonic() > self._deadline:
            raise LimitReachedError
        return self._agent.call_all(task, argument)

    def _fit(self, size: float) -> int:
        return int(min(max(size, _SMALLEST_TRANSFER), self._largest))

    def _transfer(self, sizes: Mapping[Pair, int]) -> tuple[float, dict[int, list[Sample]]]:
        """How long all the flows lasted, and each receiver's samples."""
        if self.sent + sum(sizes.values()) > self._limit:
            raise LimitReachedError
        self.sent += sum(sizes.values())
        answers = self._call("transfer", [(*pair, size) for pair, size in sizes.items()])
        series = {target: answers[target] for _, target in sizes}
        return min(samples[-1][0] for samples in series.values()), series


def rate_of(samples: Sequence[Sample], until: float) -> Spread:
    rates = _windows(samples, until)
    if not np.median(rates):  # It stalled, or was over at once.
        times, counts = np.array(samples, float).T
        rates[:] = max(np.interp(until, times, counts) - counts[0], 1) * 8 / until
    return Spread.of(rates.tolist())


def _windows(samples: Sequence[Sample], until: float) -> Array:
    """Rates over sliding windows, leaving out the start, in which flows find their rates."""
    times, counts = np.array(samples, float).T
    starts, length = np.linspace(0.25, 0.75, _WINDOWS) * until, until / 4
    arrived = np.interp(starts + length, times, counts) - np.interp(starts, times, counts)
    return np.asarray(arrived * 8 / length)
