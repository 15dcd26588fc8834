"""Compares a changed topology with the one in use."""

from collections.abc import Iterable, Iterator, Mapping

from wiresum import InputError, p4
from wiresum.controller.core.admission import named_host
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.topology import Topology
from wiresum.controller.topology.network import name_link


def check_jobs_survive(jobs: Iterable[ManagedJob], old: Topology, new: Topology) -> None:
    """Refuses to change what ranks have bound their sockets to, or been told."""
    for job in jobs:
        if need := next(_unmet_needs(job, old, new), None):
            raise InputError(f"job {job.name!r} needs {need}")
        if any(member.host is None for member in job.members.values()):
            named_host(new, None)


def _unmet_needs(job: ManagedJob, old: Topology, new: Topology) -> Iterator[str]:
    if p4.profile_for(new.mtu) is not p4.profile_for(old.mtu):
        yield f"the {p4.profile_for(old.mtu).name} profile, which an MTU of {new.mtu} gives up"
    if (new.service_ip, new.service_mac) != (old.service_ip, old.service_mac):
        yield f"the service address to stay {old.service_ip} ({old.service_mac})"
    for host in filter(None, (member.host for member in job.members.values())):
        changed = new.host_by_name.get(host.name)
        if changed is None:
            yield f"host {host.name}, which is missing"
        elif (changed.ip, changed.gateway) != (host.ip, host.gateway):
            yield f"host {host.name} to keep its address"


def describe_difference(old: Topology, new: Topology) -> str:
    """As "hosts: 2 added, 1 changed; links: 1 removed"."""
    links = ({name_link(link): link for link in topology.links} for topology in (old, new))
    differences = {
        "switches": _count(old.switch_by_name, new.switch_by_name),
        "hosts": _count(old.host_by_name, new.host_by_name),
        "links": _count(*links),
    }
    for setting in ("mtu", "service_ip", "service_mac"):
        if getattr(old, setting) != getattr(new, setting):
            differences[setting] = str(getattr(new, setting))
    return "; ".join(f"{k}: {text}" for k, text in differences.items() if text) or "no change"


def _count(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    counts = {
        "added": len(new.keys() - old.keys()),
        "removed": len(old.keys() - new.keys()),
        "changed": sum(old[name] != new[name] for name in old.keys() & new.keys()),
    }
    return ", ".join(f"{count} {how}" for how, count in counts.items() if count)
