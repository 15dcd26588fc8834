"""Serves the operator's reports as Prometheus metrics."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wiresum import InputError
from wiresum.controller import reports
from wiresum.controller.server.queries import Queries
from wiresum.controller.server.watcher import Watcher
from wiresum.rpc.channel import host_and_port, is_local, socket_path

Sources = tuple[Queries, Watcher]

_SCRAPE_SECONDS = 15.0
_POOL_GAUGES = {
    "ready": "Whether the switch is connected and programmed",
    "slots": "Slots in the switch's pool",
    "held": "Slots that hold a partial sum",
    "slot_bytes": "Register bytes of the pool",
    "ticket_bytes": "Register bytes of reserved tickets",
}
_USAGE_GAUGES = {
    "priority": "The priority by which the switch evicts",
    "guarantee": "Slots that no other job may take",
    "quota": "The most slots that the job may hold",
    "held": "Slots that the job holds",
}


@contextlib.contextmanager
def serving_metrics(
    address: str,
    sources: Sources | None,
    *,
    insecure: bool,
    more: Callable[[], list[Metric]] = list,
) -> Iterator[None]:
    """Call it on the controller's event loop. `more` gives the process's other metrics."""
    if socket_path(address):
        raise InputError(f"metrics need HOST:PORT, not {address}")
    if not is_local(address) and not insecure:
        raise InputError(
            f"cannot serve metrics on {address}: they have no TLS or token, "
            "so beyond loopback they need --insecure"
        )
    registry = CollectorRegistry()
    registry.register(_Collector(sources, more, asyncio.get_running_loop()))
    host, port = host_and_port(address)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {address}: {error.strerror}") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()


class _Collector(Collector):
    def __init__(
        self,
        sources: Sources | None,
        more: Callable[[], list[Metric]],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._sources = sources
        self._more = more
        self._loop = loop

    def collect(self) -> list[Metric]:
        return asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(_SCRAPE_SECONDS)

    async def _read(self) -> list[Metric]:
        if self._sources is None:
            return self._more()
        queries, watcher = self._sources
        pools, links = await queries.pools(), await queries.links()
        jobs = queries.jobs(finished=False, now=time.monotonic())
        faults = GaugeMetricFamily(
            "wiresum_faulty_links", "Dead or miscabled links", len(queries.fabric().faults)
        )
        of_jobs = [_of_jobs(jobs), *_of_losses(await watcher.losses())]
        return [*_of_pools(pools), *of_jobs, *_of_links(links), faults, *self._more()]


def _of_pools(pools: list[reports.Pool]) -> Iterator[Metric]:
    for field, meaning in _POOL_GAUGES.items():
        gauge = GaugeMetricFamily(f"wiresum_switch_{field}", meaning, labels=["switch"])
        yield _filled(gauge, {(pool.switch,): getattr(pool, field) for pool in pools})
    # A job may start again before its last rank has left. A series must be unique: the newer wins.
    usages = {(usage.switch, usage.job): usage for pool in pools for usage in pool.jobs}
    for field, meaning in _USAGE_GAUGES.items():
        gauge = GaugeMetricFamily(f"wiresum_job_{field}", meaning, labels=["switch", "job_name"])
        yield _filled(gauge, {labels: getattr(usage, field) for labels, usage in usages.items()})
    packets = CounterMetricFamily(
        "wiresum_job_packets", "What the switch did", labels=["switch", "job_name", "event"]
    )
    for labels, usage in usages.items():
        _filled(packets, {(*labels, event): count for event, count in usage.counters.items()})
    yield packets


def _of_jobs(jobs: list[reports.JobStatus]) -> Metric:
    ranks = GaugeMetricFamily("wiresum_job_ranks", "Ranks by state", labels=["job_name", "state"])
    return _filled(ranks, Counter((job.name, rank.state) for job in jobs for rank in job.ranks))


def _of_losses(losses: list[reports.RankLoss]) -> Iterator[Metric]:
    ranks = {(loss.job, str(loss.rank), loss.host): loss for loss in losses}
    labels = ["job_name", "rank", "host"]
    lost = GaugeMetricFamily(
        "wiresum_rank_loss_ratio", "Packets lost on its host's link", labels=[*labels, "direction"]
    )
    repaired = GaugeMetricFamily("wiresum_rank_repaired_ratio", "Of its chunks", labels=labels)
    for rank, loss in ranks.items():
        _filled(lost, {(*rank, "sent"): loss.sent, (*rank, "received"): loss.received})
        _filled(repaired, {rank: loss.repaired})
    yield from (lost, repaired)


def _of_links(links: list[reports.LinkLoad]) -> Iterator[Metric]:
    sent = CounterMetricFamily("wiresum_link_bytes", "Whole frames", labels=["source", "target"])
    yield _filled(sent, reports.bytes_between(links))
    rates = GaugeMetricFamily(
        "wiresum_link_rate_bytes_per_second", "As the topology states", labels=["source", "target"]
    )
    yield _filled(rates, {ends: rate / 8 for ends, rate in reports.rates_between(links).items()})


def _filled(
    family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float | None]
) -> Metric:
    """Adds a series for each tuple of labels whose value is known."""
    for labels, value in values.items():
        if value is not None:
            family.add_metric(labels, value)
    return family
