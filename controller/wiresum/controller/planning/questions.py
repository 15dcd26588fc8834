"""What the controller and its planner process pickle for each other."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, get_args

from wiresum import ControllerError, InputError
from wiresum.common.schedule import Collective
from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import Layout, ManagedJob
from wiresum.controller.core.routed import RoutedPlane
from wiresum.controller.placement.loads import trunk_tensors
from wiresum.controller.topology import Topology
from wiresum.rpc import controller_pb2 as pb

if TYPE_CHECKING:
    from wiresum.controller.core.plane import ControlPlane

_CALLS = frozenset(get_args(Collective)) - {"demands"}


class File(NamedTuple):
    name: str
    deflated: bytes


@dataclass(frozen=True)
class Question:
    """All that a plan depends on, so jobs that are placed alike share their answers."""

    topology: Topology | None
    """None on a routed network."""
    payload_bytes: int
    hosts: tuple[str, ...]
    domains: bytes
    tree: tuple[tuple[tuple[str, str], float], ...] | None
    """The tensors that a sum in the switches puts on each link between them."""
    collective: str
    root: int
    size: int
    links: File | None = None
    schedule: File | None = None
    aliases: tuple[tuple[str, ...], ...] = ()
    """On a routed network, the names that `links` may have for each rank's host, best first."""
    sites: bytes = b""

    def blank_plan(self) -> pb.Plan:
        """One that only names the call."""
        return pb.Plan(collective=self.collective, root=self.root, size=self.size)


class Advice(NamedTuple):
    common: pb.Plan
    hops: list[bytes]
    """For each rank, a serialised Plan with only its hops."""


def without_plan(question: Question, common: pb.Plan, problem: str) -> list[Advice]:
    """The answer that gives no rank a hop, and says why."""
    common.problem = problem
    return [Advice(common, [b""] * len(question.hosts))]


def pose(plane: "ControlPlane", job: ManagedJob, request: pb.PlanRequest) -> Question:
    question = _pose(plane, job, request)
    return replace(question, topology=plane.topology, tree=_tree_loads(plane, job.placed))


def pose_routed(plane: RoutedPlane, job: ManagedJob, request: pb.PlanRequest) -> Question:
    return replace(
        _pose(plane, job, request),
        tree=() if plane.fewest_slots(job) else None,
        aliases=tuple((p.long_label, p.host, p.ip.replace(":", "-")) for p in job.peers),
        sites=job.sites or bytes(len(job.domain_ranks)),
    )


def _pose(plane: Plane, job: ManagedJob, request: pb.PlanRequest) -> Question:
    if job.layout is None:
        raise ControllerError(f"job {job.name!r} has no tree yet")
    if request.collective and (request.collective not in _CALLS or request.root >= job.terms.size):
        raise InputError(f"there is no {request.collective[:40]!r} with root {request.root}")
    if request.collective and job.terms.size == 1:
        raise InputError("a job of one rank sends nothing, so there is nothing to plan")
    links, schedule = (
        File(file.name, file.deflated) if file.deflated else None
        for file in (request.links, request.schedule)
    )
    return Question(
        None,
        plane.profile.payload_bytes,
        tuple(host.name for host in job.layout.hosts),
        job.domains,
        None,
        request.collective,
        request.root,
        request.size,
        links,
        schedule,
    )


def _tree_loads(
    plane: "ControlPlane", layout: Layout
) -> tuple[tuple[tuple[str, str], float], ...] | None:
    if not all(root in layout.first_tickets for root in layout.forest.roots):
        return None
    loads = {
        ends: 0.0 for link in plane.topology.links for ends in ((link.a, link.b), (link.b, link.a))
    }
    loads |= trunk_tensors(plane.network, layout.forest, layout.first_tickets.__contains__)
    return tuple(loads.items())
