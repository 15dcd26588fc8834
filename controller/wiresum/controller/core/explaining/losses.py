"""The share of its packets that each link lost.

On a cabled fabric that is what one end sent and the other did not count. On a routed network the
ranks see the gaps in each other's datagrams.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median, median_low

from wiresum import p4
from wiresum.controller import reports
from wiresum.controller.core.explaining.samples import Period, Sample, with_vitals
from wiresum.controller.core.explaining.ways import Way, host_ways
from wiresum.controller.core.jobs import ManagedJob

_FEWEST_PACKETS = 100
_FEWEST_REPAIRS = 3  # On a slow link, one needless repair would already be a share worth naming.
# A link that seems to lose more than was sent again has a growing queue, or others' packets.
_MOST_LOST_FOR_EACH_REPAIR = 2
_ALL = "", False


class Losses:
    def __init__(self, samples: Sequence[Sample], profile: p4.Profile) -> None:
        self._samples = samples
        # For each sample, the packets that each host's ranks have had or sent, by host and which.
        self._packets: list[Counter[tuple[str, bool]]] = [Counter()]
        for pair in pairwise(samples):
            totals = self._packets[-1].copy()
            for job in pair[1].ranks:
                for host, period in _by_host(job, pair):
                    totals[host, True] += int(period.growth("packets_sent"))
                    totals[host, False] += int(period.growth("packets_received"))
            self._packets.append(totals)
        # The kernel charges a packet for a buffer that is a power of two, and a little more.
        charge = (1 << profile.frame_bytes.bit_length()) + 256
        for sample, totals in zip(samples, self._packets, strict=True):
            sockets = {
                (job.placed.hosts[rank].name, job.members[rank].udp_port): vitals.unsent
                for job, ranks in sample.ranks.items()
                for rank, (_, vitals) in ranks.items()
                if vitals
            }
            for (host, _), unsent in sockets.items():
                totals[host, True] -= unsent // charge
        self._repairs: defaultdict[tuple[str, bool], float] = defaultdict(float)
        self._unseen: set[str] = set()  # Hosts with a rank whose packets are not known.
        self._pairs: defaultdict[tuple[str, bool], list[float]] = defaultdict(list)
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
        counts = list(self._counts(way))
        if not (loss := _share_lost(counts)):
            return loss
        repairs = self._repairs[key if way.host else _ALL]
        if repairs < _FEWEST_REPAIRS:
            return 0.0
        most = repairs / max(counts[-1][0] - counts[0][0], 1)
        return min(loss, most) if loss <= _MOST_LOST_FOR_EACH_REPAIR * most else None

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
        by_host: dict[str, float] = {}
        for host, period in ranks:
            is_summing = 2 * period.growth("chunks") > period.growth("packets_received")
            repairs = period.growth("repaired") if is_summing else resent
            by_host[host] = max(by_host.get(host, 0), repairs)
        # A lost result is repaired for one host, and a lost contribution for all.
        most = max(by_host.values(), default=0)
        self._repairs[_ALL] += most
        for host, repairs in by_host.items():
            self._repairs[host, True] += most
            self._repairs[host, False] += repairs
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


def _share_lost(counts: Sequence[tuple[int, int]]) -> float | None:
    """From the packets that had been sent, and had arrived, at each sample.

    The two ends are not read at the same instant, and some packets are on their way. So this
    compares samples that lie half the time apart, and three in four of those must show a loss.
    """
    half = max(1, len(counts) // 2)
    shares = sorted(
        1 - (later[1] - earlier[1]) / sent
        for earlier, later in zip(counts, counts[half:], strict=False)
        if (sent := later[0] - earlier[0]) >= _FEWEST_PACKETS
    )
    if not shares:
        return None
    return min(median(shares), 1) if shares[len(shares) // 4] > 0 else 0.0
