"""Chooses hosts for a job that names none."""

from collections import Counter
from collections.abc import Mapping, Sequence

from wiresum.controller.topology import Host


def choose_hosts(hosts: Sequence[Host], jobs_on: Mapping[str, int], count: int) -> list[Host]:
    """Up to `count` of the least busy hosts, the idlest first. An idle fabric gives its first ones.

    Otherwise a job takes the fullest rack that has room for it, and so crosses no uplink. If none
    has, it takes the emptiest racks, whose uplinks the fewest other jobs cross.
    """
    busy = {host.name: jobs_on.get(host.name, 0) for host in hosts}
    if not any(busy.values()):
        return list(hosts[:count])
    least = min(busy.values())
    room = Counter(host.switch for host in hosts if busy[host.name] == least)
    racks = sorted(
        dict.fromkeys(host.switch for host in hosts),
        key=lambda rack: (room[rack] < count, abs(room[rack] - count)),
    )
    turn = {rack: number for number, rack in enumerate(racks)}
    chosen = set(sorted(hosts, key=lambda host: (busy[host.name], turn[host.switch]))[:count])
    return sorted((host for host in hosts if host in chosen), key=lambda host: busy[host.name])
