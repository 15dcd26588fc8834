"""How long each port's queue may grow before the switch marks what leaves it."""

from collections.abc import Iterator

from wiresum.controller.entries import Row
from wiresum.controller.network import Network

_MOST_PACKETS, _LEAST_PACKETS = 64, 4
# Half the delay at which workers slow down unasked, so that on a slow trunk marks still come first.
# A host's port is left at the most, since it must absorb the bursts of other hosts.
_TRUNK_SECONDS = 0.004


def queue_entries(network: Network, switch: str) -> Iterator[Row]:
    packet_bits = 8 * network.topology.mtu
    for port, _ in network.cables[switch]:
        packets = round(network.rates[switch, port] * _TRUNK_SECONDS / packet_bits)
        packets = min(max(packets, _LEAST_PACKETS), _MOST_PACKETS)
        yield Row.of("queues", {"port": port}, "mark_above", packets=packets)
    for host in network.hosts_on[switch]:
        yield Row.of("queues", {"port": host.port}, "mark_above", packets=_MOST_PACKETS)
