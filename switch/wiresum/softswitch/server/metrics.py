"""What servers refused or lost, for Prometheus. The controller reports what they summed."""

from collections.abc import Sequence

from prometheus_client.core import CounterMetricFamily, Metric

from wiresum.softswitch.server.summer import Summer


def drop_metrics(summers: Sequence[Summer]) -> list[Metric]:
    drops = CounterMetricFamily(
        "wiresum_server_drops", "Datagrams that were refused or lost", labels=["switch", "cause"]
    )
    for summer in summers:
        for cause, count in summer.drops().items():
            drops.add_metric((summer.name, cause), count)
    return [drops]
