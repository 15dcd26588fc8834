"""Decides which job a joining rank belongs to, and on which host."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from wiresum import InputError
from wiresum.controller.core.jobs import JobState, ManagedJob, Terms, occupied_hosts
from wiresum.controller.placement.hosts import choose_hosts
from wiresum.controller.topology import Host, Topology


class ConflictError(InputError):
    """A join clashes with the ranks that are already there."""


def job_to_join(namesakes: Sequence[ManagedJob], rank: int, terms: Terms) -> ManagedJob | None:
    """The forming job among the unfinished ones of a name, or None if the rank begins a new one.

    A name can have several jobs, because a rank may leave and join again before the others left.
    """
    for job in namesakes:
        if rank in job.members and job.members[rank].is_attending:
            raise ConflictError(f"rank {rank} of job {job.name!r} is already taken")
        if job.state is JobState.FORMING or all(m.is_attending for m in job.members.values()):
            _check_agreement(job, rank, terms)
    return next((job for job in namesakes if job.state is JobState.FORMING), None)


def _check_agreement(job: ManagedJob, rank: int, terms: Terms) -> None:
    for term, value in asdict(terms).items():
        if value != (agreed := getattr(job.terms, term)):
            raise ConflictError(
                f"the ranks of job {job.name!r} disagree on its {term}: "
                f"rank {rank} gave {value}, but rank {min(job.members)} gave {agreed}"
            )


def named_host(topology: Topology, name: str | None) -> Host | None:
    """The host that a rank named. Only on a local fabric may it name none."""
    if name is None:
        if not any(host.gateway for host in topology.hosts):
            raise InputError("a worker must name its host, except on a local fabric")
        return None
    return known_host(topology, name)


def known_host(topology: Topology, name: str) -> Host:
    if name not in topology.host_by_name:
        raise InputError(f"the fabric has no host {name[:40]!r}")
    return topology.host_by_name[name]


def assign_hosts(topology: Topology, job: ManagedJob, all_jobs: Iterable[ManagedJob]) -> None:
    """Gives the ranks that named no host the least busy ones."""
    busy = Counter(host for host, _ in occupied_hosts(all_jobs))
    local_hosts = [host for host in topology.hosts if host.gateway]
    waiting = [member for _, member in sorted(job.members.items()) if member.host is None]
    while waiting:
        least = min(busy[host.name] for host in local_hosts)
        chosen = choose_hosts(local_hosts, busy, len(waiting))
        for host in [host for host in chosen if busy[host.name] == least]:
            waiting.pop(0).host = host
            busy[host.name] += 1
