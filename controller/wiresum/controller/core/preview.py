"""Says where a job would go, and changes nothing."""

from collections import Counter
from collections.abc import Sequence

from wiresum import InputError
from wiresum.controller import reports
from wiresum.controller.core.admission import known_host
from wiresum.controller.core.domains import form_domains
from wiresum.controller.core.jobs import occupied_hosts
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.placement.description import describe
from wiresum.controller.placement.hosts import choose_hosts
from wiresum.controller.topology import Host
from wiresum.rpc.limits import check_size


def preview(plane: ControlPlane, size: int, names: Sequence[str] = ()) -> reports.Tree:
    """`names` gives each rank's host. By default the ranks take the least busy hosts.

    Ranks on one host are taken to share memory.
    """
    check_size(size)
    if names and len(names) != size:
        raise InputError(f"{size} workers need {size} hosts, but {len(names)} are named")
    hosts = [known_host(plane.topology, name) for name in names] or _least_busy(plane, size)
    domains = form_domains(hosts)
    senders, sums = [hosts[ranks[0]] for ranks in domains], len(domains) > 1
    demand = plane.placer.demand(senders, plane.largest_window, sums=sums)
    return describe(
        plane.network,
        "",
        plane.placer.place(senders, demand.window, sums=sums),
        domains,
        [reports.RankStatus(rank, host.name, "absent") for rank, host in enumerate(hosts)],
        lambda switch: plane.memory[switch].slots if demand.merges(switch) else 0,
    )


def _least_busy(plane: ControlPlane, size: int) -> list[Host]:
    hosts = plane.topology.hosts
    if size > len(hosts):
        raise InputError(
            f"the fabric has {len(hosts)} hosts, too few for {size} workers: "
            "repeat a name in --hosts to share a host"
        )
    busy = Counter(host for host, _ in occupied_hosts(plane.jobs.values()))
    return choose_hosts(hosts, busy, size)
