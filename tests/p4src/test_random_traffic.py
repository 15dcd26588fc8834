"""Seeded traffic from several jobs through a small pool, held to the protocol's promises."""

import random
from collections import Counter, defaultdict

import pytest

from support.bench import AT_ONCE, CHILD, HOST_PORTS, NEVER, OTHER_UP, ROOT, UP, Job
from support.packets import completed, rank_set, ranks_in
from wiresum.p4 import JUMBO, STANDARD

SLOTS = 4
JOBS = [
    Job(1, ports=(1, 2, 3, CHILD, CHILD, UP), window=4, quota=2),
    Job(2, ports=(1, 1, 2, CHILD), parents=(ROOT,), window=2, guarantee=1, epoch=2),
    Job(3, ports=(UP, 3, CHILD, CHILD, CHILD), parents=(UP, OTHER_UP), window=4, priority=2),
    Job(4, ports=(2, 3), parents=(ROOT,), window=1, priority=0, epoch=4),
]
# Each contribution that a member sends counts as exactly one of these.
OUTCOMES = ("merged", "taken", "bypassed", "passed", "evictions_made")


class Traffic:
    """Plays the workers, and keeps account of each rank's share in each chunk."""

    def __init__(self, bench, jobs, seed):
        self.bench = bench
        self.jobs = {job.id: bench.install(job) for job in jobs}
        self.draw = random.Random(seed)
        self.current = {}  # The sequence on each (job, lane).
        self.entered = defaultdict(int)  # Ranks by (job, sequence), as is `left`.
        self.left = defaultdict(int)
        self.abandoned = set()
        self.history = []
        self.accepted = Counter()
        self.repeated = Counter()

    def step(self):
        actions = [self.contribute, self.repeat, self.damage, self.repair, self.reprioritize]
        weights = [75, 15, 5, 3, 2] if self.history else [1, 0, 0, 0, 0]
        self.draw.choices(actions, weights)[0]()

    def contribute(self):
        job = self.draw.choice(list(self.jobs.values()))
        lane = self.draw.randrange(job.window)
        sequence = self.current.get((job.id, lane), lane)
        finished = (job.id, sequence) in self.abandoned or not self.awaited(job, sequence)
        if finished or self.draw.random() < 0.03:
            if not finished:
                self.abandoned.add((job.id, sequence))
            sequence += job.window
        self.current[job.id, lane] = sequence

        awaited = self.awaited(job, sequence)
        ranks = [self.draw.choice(awaited)]
        if job.ports[ranks[0]] == CHILD:
            others = [r for r in awaited if r != ranks[0] and job.ports[r] == CHILD]
            ranks += [rank for rank in others if self.draw.random() < 0.5]
        chunk = job.sum(ranks, sequence)
        self.history.append(chunk)
        self.entered[job.id, sequence] |= chunk.ranks
        self.accepted[job.id] += 1
        if outputs := self.bench.send(chunk):
            self.account_for(outputs)
        if not self.awaited(job, sequence):
            assert self.left[job.id, sequence] == self.entered[job.id, sequence], "a sum stalled"

    def repeat(self):
        chunk = self.draw.choice(self.history[-self.draw.choice([5, 200]) :])
        self.repeated[chunk.job] += 1
        assert self.bench.send(chunk) == []

    def damage(self):
        """A chunk from the far future would end its lane's work if it were believed."""
        job = self.draw.choice(list(self.jobs.values()))
        rank = self.draw.choice(job.ranks_behind(*HOST_PORTS))
        frame = bytearray(bytes(job.packet(job.chunk(rank, 10**6 + self.draw.randrange(4)))))
        if self.draw.random() < 0.5:
            del frame[self.draw.randrange(14, len(frame)) :]
        else:
            frame[self.draw.randrange(42, 106)] ^= 1 << self.draw.randrange(8)
        assert self.bench.send_frame(job.ports[rank], frame) == []

    def repair(self):
        chunk = self.draw.choice(self.history[-20:])
        job = self.jobs[chunk.job]
        result = job.host_result(chunk.target, chunk.sequence)
        port = job.ports[chunk.target]
        outputs = self.bench.send(result, self.parent(result) if port == UP else port)
        assert {copy for _, copy in outputs} == {result}
        self.abandoned.add((chunk.job, chunk.sequence))

    def reprioritize(self):
        job = self.draw.choice(list(self.jobs.values()))
        self.bench.change(job, priority=self.draw.randrange(3))

    def awaited(self, job, sequence):
        below = job.ranks_behind(*HOST_PORTS, CHILD)
        return ranks_in(rank_set(*below) & ~self.entered[job.id, sequence])

    def parent(self, chunk):
        parents = self.jobs[chunk.job].parents
        return parents[chunk.sequence % len(parents)]

    def account_for(self, outputs):
        """What leaves is the exact sum of the ranks that it names, and goes the right way."""
        _, chunk = outputs[0]
        job, key = self.jobs[chunk.job], (chunk.job, chunk.sequence)
        assert chunk.ranks & ~self.entered[key] == 0, "a rank was invented"
        assert chunk.ranks & self.left[key] == 0, "a rank left twice"
        self.left[key] |= chunk.ranks

        assert chunk.source in ranks_in(chunk.ranks)
        total = job.sum(ranks_in(chunk.ranks), chunk.sequence).but(source=chunk.source)
        if self.parent(chunk) is not ROOT:
            assert outputs == [(self.parent(chunk), total)]
        elif chunk.ranks.bit_count() < len(job.ports):
            assert outputs == [(job.ports[total.target], total)]
        else:
            assert outputs == [(port, completed(total)) for port in job.ports]

    def audit(self):
        """Each rank's share has left or is in a slot, unless its chunk was given up."""
        slots = self.bench.slots()
        assert len(slots) <= SLOTS
        missing = {key: ranks & ~self.left[key] for key, ranks in self.entered.items()}
        inside = {key: r for key, r in missing.items() if r and key not in self.abandoned}
        assert sorted(slots) == sorted((*key, ranks) for key, ranks in inside.items())
        totals = Counter()
        for job in self.jobs.values():
            assert self.bench.held(job) == sum(slot.job == job.id for slot in slots) <= job.quota
            events = Counter(self.bench.events(job))
            assert sum(events[outcome] for outcome in OUTCOMES) == self.accepted[job.id]
            assert events["dropped_old"] + events["dropped_duplicate"] == self.repeated[job.id]
            given_up = [key for key in self.abandoned if key[0] == job.id and missing.get(key)]
            assert events["released"] == len(given_up)
            totals += events
        assert totals["evictions_made"] == totals["evictions_suffered"]
        return totals


@pytest.mark.parametrize(
    ("profile", "stale_after", "seed", "steps"),
    [
        pytest.param(STANDARD, NEVER, 1, 1200, id="priorities"),
        pytest.param(STANDARD, AT_ONCE, 2, 800, id="all stale"),
        pytest.param(JUMBO, NEVER, 3, 300, id="jumbo"),
    ],
)
def test_random_traffic_keeps_every_promise(bench, profile, stale_after, seed, steps):
    bench.configure(slots=SLOTS, stale_after=stale_after)
    traffic = Traffic(bench, [job.but(profile=profile) for job in JOBS], seed)
    for _ in range(steps // 100):
        for _ in range(100):
            traffic.step()
        totals = traffic.audit()
    drops = ("dropped_old", "dropped_duplicate", "dropped_malformed")
    expected = {*OUTCOMES, *drops, "completed", "sent_to_owner", "released"}
    assert expected <= set(totals), "the traffic missed a path"
