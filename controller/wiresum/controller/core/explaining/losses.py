"""The share of its packets that each link lost.

On a cabled fabric that is what one end sent and the other did not count. On a routed network the
ranks see the gaps in each other's datagrams.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median, median_low

from wiresum.controller import reports
from wiresum.controller.core.explaining.samples import Period, Sample, with_vitals
from wiresum.controller.core.explaining.ways import Way, host_ways
from wiresum.controller.core.jobs import ManagedJob

_FEWEST_PACKETS = 100
# A link that seems to lose more than was sent again is carrying somebody else's packets.
_MOST_LOST_FOR_EACH_REPAIR = 2
_NOISE_MARGIN = 2


class Losses:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        # For each sample, the packets of all the ranks on each host, by host and whether sent.
        self._packets: list[Counter[tuple[str, bool]]] = [Counter()]
        for pair in pairwise(samples):
            totals = self._packets[-1].copy()
            for job in pair[1].ranks:
                for host, period in _by_host(job, pair):
                    totals[host, True] += int(period.growth("packets_sent"))
                    totals[host, False] += int(period.growth("packets_received"))
            self._packets.append(totals)
        self._repairs: defaultdict[tuple[str, bool], float] = defaultdict(float)
        self._unseen: set[str] = set()  # Hosts with a rank whose packets are not known.
        self._pairs: defaultdict[tuple[str, bool], list[float]] = defaultdict(list)
        self._resent = 0.0
        for job in samples[-1].ranks:
            self._add_repairs(job)
            self._add_pairs(job)

    def on(self, way: Way) -> float | None:
        """None if it is not known, or too few packets crossed to tell."""
        key = way.host, way.leaves_host
        if not (way.out_of or way.into):
            # A lossy link shows on its host's paths to all others, and not only on one.
            loss = median_low(self._pairs[key]) if key in self._pairs else None
            return loss if self._repairs[way.host, True] else loss and 0.0
        if way.host in self._unseen:
            return None
        sent, lost = _sent_and_lost(list(self._counts(way)))
        if sent < _FEWEST_PACKETS:
            return None
        repairs = self._repairs[key] if way.host else self._resent
        if lost > _MOST_LOST_FOR_EACH_REPAIR * repairs and way.host and not way.leaves_host:
            return None if repairs else 0.0
        return min(lost, repairs, sent) / sent

    def of_ranks(self) -> Iterator[reports.RankLoss]:
        for job in self._samples[-1].ranks:
            ranks, hosts = with_vitals(job, self._samples), job.placed.hosts
            losses = {host: [*map(self.on, host_ways(job, host))] for host in set(hosts)}
            for rank, host in enumerate(hosts):
                sent, received = losses[host]
                chunks = ranks[rank].growth("chunks") if rank in ranks else 0
                repaired = ranks[rank].growth("repaired") / chunks if chunks else None
                yield reports.RankLoss(job.name, rank, host.name, sent, received, repaired)

    def _counts(self, way: Way) -> Iterator[tuple[int, int]]:
        for sample, of_ranks in zip(self._samples, self._packets, strict=True):
            at_host = of_ranks[way.host, way.leaves_host], 0
            sent = sample.sent.get(way.out_of) if way.out_of else at_host
            arrived = sample.received.get(way.into) if way.into else at_host
            if sent and arrived:
                yield sent[0], arrived[0]

    def _add_repairs(self, job: ManagedJob) -> None:
        """Every packet that was lost has been sent again, which bounds the loss."""
        ranks = _by_host(job, self._samples)
        resent = sum(period.growth("resent") for _, period in ranks)
        self._resent += resent
        for host in {host for host, _ in ranks}:
            self._repairs[host, True] += resent
        for host, period in ranks:
            is_summing = 2 * period.growth("chunks") > period.growth("packets_received")
            self._repairs[host, False] += period.growth("repaired") if is_summing else resent
        for rank, latest in self._samples[-1].ranks[job].items():
            if latest.vitals is None:
                self._unseen.add(job.placed.hosts[rank].name)

    def _add_pairs(self, job: ManagedJob) -> None:
        hosts = [host.name for host in job.placed.hosts]
        taken: Counter[tuple[str | None, str]] = Counter()
        missed: Counter[tuple[str | None, str]] = Counter()
        for host, period in _by_host(job, self._samples):
            for sign, (_, vitals) in ((-1, period.first), (1, period.last)):
                for sender in vitals.senders if vitals else ():
                    path = hosts[sender.node] if sender.node < len(hosts) else None, host
                    taken[path] += sign * sender.taken
                    missed[path] += sign * sender.missed
        for (source, target), count in taken.items():
            if count >= _FEWEST_PACKETS:
                lost = max(0, missed[source, target])
                self._pairs[target, False].append(lost / (lost + count))
                if source:
                    self._pairs[source, True].append(lost / (lost + count))


def _by_host(job: ManagedJob, samples: Sequence[Sample]) -> list[tuple[str, Period]]:
    hosts = job.placed.hosts
    return [(hosts[rank].name, period) for rank, period in with_vitals(job, samples).items()]


def _sent_and_lost(counts: Sequence[tuple[int, int]]) -> tuple[float, float]:
    """From the packets that had been sent, and had arrived, at each sample.

    The two ends are not read at the same instant, and some packets are on their way. So this
    compares the medians of the first and the last third, and ignores a change within the noise.
    """
    if len(counts) < 2:
        return 0, 0
    third = max(1, len(counts) // 3)
    sent, gaps = [count for count, _ in counts], [count - arrived for count, arrived in counts]
    steps = [later - earlier for earlier, later in pairwise(gaps)]
    usual = median(steps)
    noise = median(abs(step - usual) for step in steps)
    lost = median(gaps[-third:]) - median(gaps[:third])
    return median(sent[-third:]) - median(sent[:third]), lost * (lost > _NOISE_MARGIN * noise)
