"""How long each port's queue may grow before the switch marks what leaves it."""

from collections.abc import Iterator

from wiresum.controller.core.entries import Row
from wiresum.controller.core.network import Network

# One acknowledgement releases eight segments, and such bursts must not count as a queue.
_MOST_PACKETS, _LEAST_PACKETS = 64, 16
# Half the delay at which workers slow down unasked, so that on a slow trunk marks still come first.
# A host's port is left at the most, since it must absorb the bursts of other hosts.
_TRUNK_SECONDS = 0.004
_LONGEST_NANOSECONDS = (1 << 32) - 1


def queue_entries(network: Network, switch: str) -> Iterator[Row]:
    packet_bits = 8 * network.topology.mtu
    for port, _ in network.cables[switch]:
        packets = round(network.rates[switch, port] * _TRUNK_SECONDS / packet_bits)
        yield _entry(network, switch, port, min(max(packets, _LEAST_PACKETS), _MOST_PACKETS))
    for host in network.hosts_on[switch]:
        yield _entry(network, switch, host.port, _MOST_PACKETS)


def _entry(network: Network, switch: str, port: int, packets: int) -> Row:
    """BMv2 cannot see the shaper's queue, so it works that out from the link's rate."""
    topology = network.topology
    if topology.switch_by_name[switch].kind != "bmv2":
        return Row.of("queues", {"port": port}, "mark_above", packets=packets)
    byte_time = min(8 * 10**9 // network.rates[switch, port], _LONGEST_NANOSECONDS)
    return Row.of(
        "queues",
        {"port": port},
        "mark_by_rate",
        packets=_MOST_PACKETS,
        nanoseconds_per_byte=byte_time,
        nanoseconds=min(packets * topology.mtu * byte_time, _LONGEST_NANOSECONDS),
    )
