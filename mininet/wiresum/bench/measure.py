"""Times each library at one size. The libraries run one at a time, in rotating order."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.settings import Settings
from wiresum.bench.worker import BatchCheck, Timing
from wiresum.bench.worker_group import TIMEOUT, WorkerGroup

# Calls run back to back, as in nccl-tests, while their tensors together fit in this.
_BATCH_BYTES = 4 << 20
_TRIAL_BYTES = 1 << 17
_TRIAL_FRACTION = 16  # A much smaller trial would fit the burst that a shaped link allows.
_TRIAL_CALLS = 20
_TRIALS = 3
_STEADY_SECONDS = 0.2  # A call this long needs no second trial.
_FINALISTS = 3
_FINAL_SECONDS = 0.5  # More algorithms join the finalists while one call of each fits in this.
_SLOWEST_UNSHAPED_RATE = 10**7


@dataclass
class Samples:
    """All that one group did at one size."""

    seconds: list[float] = field(default_factory=list)
    """For each timed batch, the slowest rank's time per call."""
    cpu_seconds: list[float] = field(default_factory=list)
    """For each timed batch, the mean over the ranks of their processor time per call."""
    calls: int = 0
    bytes_received: int | None = None
    """By all the hosts' interfaces during the timed calls."""
    sent_by_host: dict[str, int] = field(default_factory=dict)
    received_by_host: dict[str, int] = field(default_factory=dict)
    """Bytes, by each host's interface during the timed calls."""
    wrong: int = 0
    ranks_agree: bool = True
    digest: str = ""
    """Of the first timed batch's results."""
    extra_memory: int = 0
    algorithm: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """The library's own, over all ranks and the timed calls."""


def measure(
    groups: Sequence[WorkerGroup], settings: Settings, count: int, announce: Callable[[str], None]
) -> dict[str, Samples]:
    timers = [_Timer(group, settings) for group in groups]
    size = f"{count * settings.item_bytes:,} bytes"
    for timer in timers:
        announce(f"{size}: warming up {timer.group.library}")
        timer.choose_algorithm(count)
        for calls in _batches(settings.warmups, count * settings.item_bytes):
            timer.run_batch(count, calls)
    for cycle in range(settings.cycles):
        first = cycle % len(timers)
        for timer in timers[first:] + timers[:first]:
            announce(f"{size}: {timer.group.library}, cycle {cycle + 1} of {settings.cycles}")
            timer.take_turn(count)
    return {timer.group.library: timer.samples for timer in timers}


def _batches(calls: int, size: int) -> list[int]:
    most = max(_BATCH_BYTES // size, 1)
    return [min(most, calls - done) for done in range(0, calls, most)]


def _add_growth(totals: dict[str, int], before: Counter[str], after: Counter[str]) -> None:
    for name, value in after.items():
        totals[name] = totals.get(name, 0) + value - before[name]


class _Timer:
    def __init__(self, group: WorkerGroup, settings: Settings) -> None:
        self.group = group
        self.samples = Samples()
        self._settings = settings
        self._untimed_calls = 0

    def choose_algorithm(self, count: int) -> None:
        """The fastest is found once for each collective and size, whatever the type."""
        if not (algorithms := self.group.ask("algorithms")[0]):
            return
        fastest, call = (
            self.group.fastest,
            (self._settings.collective, count * self._settings.item_bytes),
        )
        if call not in fastest:
            fastest[call] = self._fastest(algorithms, count)
        self.samples.algorithm = fastest[call]
        self.group.ask("use", fastest[call])

    def take_turn(self, count: int) -> None:
        samples, hosts = self.samples, self.group.hosts
        counters, (sent, received) = self._counters(), hosts.link_bytes()
        for calls in _batches(self._settings.iterations, count * self._settings.item_bytes):
            timing, digest = self._run(count, calls, samples.calls)
            samples.seconds.append(timing.seconds)
            samples.cpu_seconds.append(timing.cpu_seconds)
            samples.digest = samples.digest or digest
            samples.calls += calls
        sent_now, received_now = hosts.link_bytes()
        _add_growth(samples.sent_by_host, sent, sent_now)
        _add_growth(samples.received_by_host, received, received_now)
        _add_growth(samples.counters, counters, self._counters())
        if samples.received_by_host:
            samples.bytes_received = sum(samples.received_by_host.values())

    def run_batch(self, count: int, calls: int) -> float:
        """Checks a batch that is not recorded, and returns its time per call."""
        self._untimed_calls += calls
        return self._run(count, calls, -self._untimed_calls)[0].seconds

    def _fastest(self, algorithms: list[str], count: int) -> str:
        """Tries each algorithm at a small size, then the best few at the real one."""
        small = min(count, max(_TRIAL_BYTES // self._settings.item_bytes, count // _TRIAL_FRACTION))
        small = COLLECTIVES[self._settings.collective].fitting(small, len(self.group.hosts.members))
        ranked = sorted(algorithms, key=lambda name: self._trial(name, small))
        if small < count:
            finals: dict[str, float] = {}
            for name in ranked:
                if len(finals) < _FINALISTS or sum(finals.values()) < _FINAL_SECONDS:
                    finals[name] = self._trial(name, count)
            ranked = sorted(finals, key=finals.__getitem__)
        return ranked[0]

    def _trial(self, algorithm: str, count: int) -> float:
        self.group.ask("use", algorithm)
        size = count * self._settings.item_bytes
        calls = min(max(_TRIAL_BYTES // size, 1), _TRIAL_CALLS)
        seconds = [self.run_batch(count, calls)]
        while len(seconds) < _TRIALS and min(seconds) < _STEADY_SECONDS:
            seconds.append(self.run_batch(count, calls))
        return statistics.median(seconds)

    def _run(self, count: int, calls: int, first_call: int) -> tuple[Timing, str]:
        members = self.group.hosts.members
        bits = 8 * count * self._settings.item_bytes * calls
        slowest = min(host.rate or _SLOWEST_UNSHAPED_RATE for host in members)
        self.group.ask("prepare", count, calls, first_call)
        timeout = 2 * TIMEOUT + 4 * len(members) * bits / slowest
        seconds, cpu_seconds = zip(*self.group.ask("run", timeout=timeout), strict=True)
        checks: list[BatchCheck] = self.group.ask("check")
        self.samples.wrong += sum(check.wrong for check in checks)
        if COLLECTIVES[self._settings.collective].same_everywhere:
            self.samples.ranks_agree &= len({check.digest for check in checks}) == 1
        self.samples.extra_memory = max(check.extra_memory for check in checks)
        return Timing(max(seconds) / calls, statistics.mean(cpu_seconds) / calls), checks[0].digest

    def _counters(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for counters in self.group.ask("counters"):
            total.update(counters)
        return total
