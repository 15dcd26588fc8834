"""What a controller must remember in order to carry on after a restart.

These classes are the stored format. A new field needs only a default, and no new version.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from wiresum.controller.core.domains import Domains, form_domains
from wiresum.controller.core.jobs import ManagedJob, RankState, Terms
from wiresum.controller.core.peers import Peer
from wiresum.controller.placement.trees import Forest
from wiresum.controller.topology import Host, Link
from wiresum.rpc.limits import Priority


@dataclass(frozen=True)
class SavedMember:
    host: str
    udp_port: int
    state: RankState
    key_digest: str
    domain: int | None = None  # None: the rank shares with nobody
    peer: Peer | None = None
    site: int | None = None


@dataclass(frozen=True)
class SavedJob:
    """A running job. Others are not stored, since their ranks have not been admitted yet."""

    name: str
    terms: Terms
    job_id: int
    epoch: int
    created: float  # by the wall clock
    profile: str
    members: list[SavedMember]  # by rank
    forest: Forest | None  # None in a receipt, and on a routed network
    window: int
    first_tickets: dict[str, int]
    detour: bool
    override: Priority | None = None
    protocol: int = 1
    learned: tuple[Host, ...] = ()  # those of its hosts that the topology's file lacks

    def __post_init__(self) -> None:
        if len(self.members) != self.terms.size:
            raise ValueError("the job lacks a rank")

    @property
    def domains(self) -> Domains:
        return form_domains(
            m.domain if m.domain is None or m.peer else (m.host, m.domain) for m in self.members
        )

    @property
    def is_routed(self) -> bool:
        return any(member.peer for member in self.members)


@dataclass(frozen=True)
class SavedFabric:
    epoch_count: int | None = None
    faults: list[tuple[Link, str]] = field(default_factory=list)
    latest_job_id: int = 0
    learned: tuple[Host, ...] = ()


def save_job(
    job: ManagedJob, profile: str, clock_offset: float, learned: Iterable[Host] = ()
) -> SavedJob:
    """`clock_offset` turns the control plane's time into the wall clock's."""
    layout = job.placed
    names = {host.name for host in layout.domain_hosts}
    return SavedJob(
        name=job.name,
        terms=job.terms,
        job_id=job.job_id,
        epoch=job.epoch,
        created=job.created + clock_offset,
        profile=profile,
        members=[
            SavedMember(
                layout.hosts[rank].name,
                m.udp_port,
                m.state,
                m.key_digest,
                job.domains[rank],
                m.peer,
                m.site,
            )
            for rank, m in sorted(job.members.items())
        ],
        # Servers start afresh with each controller.
        forest=None if job.is_routed else layout.forest,
        window=layout.window,
        first_tickets={} if job.is_routed else layout.first_tickets,
        detour=layout.detour,
        override=job.override,
        protocol=job.protocol,
        learned=tuple(host for host in learned if host.name in names),
    )
