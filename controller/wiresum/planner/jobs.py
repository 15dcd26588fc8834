"""What is to be sent: jobs and their blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from wiresum import InputError
from wiresum.common.schedule import ROOTED, Collective
from wiresum.controller.topology.validation import suggestion
from wiresum.planner.budget import require_memory
from wiresum.planner.graph import Graph

_BYTES_PER_DELIVERY = 2_000


@dataclass(frozen=True)
class Flow:
    """An entry of a demand matrix: `size` bytes that the host `source` sends to every target."""

    source: str
    targets: tuple[str, ...]
    size: int


@dataclass(frozen=True)
class Job:
    """One collective, or one list of flows, to be planned.

    collective: "allreduce", "reduce_scatter", "allgather", "alltoall", "broadcast", "scatter",
        "gather", or "demands" for a list of flows.
    size: The bytes of the whole tensor. For "alltoall", those of one rank's input.
    hosts: The ranks' hosts, in order. Empty means every host.
    root: The root's host, for a collective that has one. By default it is the first.
    weight: How much its finish time counts beside those of other jobs.
    name: What the schedule calls it. By default it is the collective's name.
    demands: The flows, for "demands".
    """

    collective: Collective
    size: int = 0
    hosts: tuple[str, ...] = ()
    root: str | None = None
    weight: float = 1.0
    name: str = ""
    demands: tuple[Flow, ...] = ()


class Block(NamedTuple):
    """A part of a job's data with the same origins and targets. Several origins mean their sum."""

    number: int
    origins: tuple[str, ...]
    targets: tuple[str, ...]
    size: float
    owner: str
    """Where it starts, or where its sum is completed."""


def parse_collective(text: str) -> Collective:
    """Accepts any case, and `-` or `_` between words."""
    known: dict[str, Collective] = {name.replace("_", ""): name for name in get_args(Collective)}
    word = "".join(filter(str.isalnum, text.lower()))
    if word not in known:
        names = get_args(Collective)
        hint = suggestion(text, names) or f"; they are {', '.join(names)}"
        raise InputError(f"unknown collective {text[:40]!r}{hint}")
    return known[word]


def complete(job: Job, graph: Graph) -> Job:
    """Fills in the defaults, and checks the job against the graph."""
    job = replace(job, name=job.name or job.collective)
    if job.collective == "demands":
        named = (host for flow in job.demands for host in (flow.source, *flow.targets))
        size = sum(flow.size for flow in job.demands)
        job = replace(job, hosts=tuple(dict.fromkeys(named)), size=size)
    else:
        job = replace(job, hosts=job.hosts or graph.hosts)
    problem = _problem(job, graph)
    if problem:
        raise InputError(f"job {job.name}: {problem}")
    return replace(job, root=job.root or job.hosts[0]) if job.collective in ROOTED else job


def _problem(job: Job, graph: Graph) -> str | None:
    seen = set()
    for host in job.hosts:
        if host not in graph.index:
            return f"unknown host {host[:40]!r}{suggestion(host, graph.hosts)}"
        if graph.nodes[graph.index[host]].mode is not None:
            return f"{host} is a switch, not a host"
        if host in seen:
            return f"host {host} is named twice"
        seen.add(host)
    if job.root is not None and job.collective not in ROOTED:
        return f"{job.collective} has no root"
    if job.root is not None and job.root not in seen:
        return f"the root {job.root[:40]!r} is not one of its hosts"
    if not 0 < job.weight < math.inf:
        return f"the weight must be positive, not {job.weight:g}"
    if job.size <= 0:
        return "there is nothing to send: the size must be positive"
    if len(seen) < 2:
        return "there is nothing to send: it needs at least two hosts"
    return None


def blocks(job: Job) -> Iterator[Block]:
    """The job's blocks, but for those that need not leave their host."""
    for block in _all_blocks(job):
        if len(block.origins) == 1:
            block = block._replace(targets=tuple(t for t in block.targets if t != block.owner))
        if block.targets and block.size:
            yield block


def _all_blocks(job: Job) -> Iterator[Block]:
    hosts, root, share = job.hosts, job.root or "", job.size / len(job.hosts)
    if job.collective == "demands":
        for number, flow in enumerate(job.demands):
            targets = tuple(dict.fromkeys(flow.targets))
            yield Block(number, (flow.source,), targets, flow.size, flow.source)
    elif job.collective == "broadcast":
        yield Block(0, (root,), hosts, job.size, root)
    elif job.collective == "alltoall":
        for rank, source in enumerate(hosts):
            for number, target in enumerate(hosts, start=rank * len(hosts)):
                yield Block(number, (source,), (target,), share, source)
    else:
        for rank, host in enumerate(hosts):
            origins, targets = {
                "allgather": ((host,), hosts),
                "gather": ((host,), (root,)),
                "scatter": ((root,), (host,)),
                "reduce_scatter": (hosts, (host,)),
                "allreduce": (hosts, hosts),
            }[job.collective]
            yield Block(rank, origins, targets, share, origins[0] if len(origins) == 1 else host)


def parts(block: Block, chunk_bytes: float) -> int:
    return max(1, math.ceil(block.size / chunk_bytes - 1e-6))


def deliveries(jobs: Sequence[Job], chunk_bytes: float) -> int:
    """How many times a chunk must arrive somewhere."""
    return sum(
        parts(block, chunk_bytes) * (len(block.origins) + len(block.targets) - 1)
        for job in jobs
        for block in blocks(job)
    )


def require_room(graph: Graph, count: float) -> None:
    """Refuses a search with `count` deliveries that would not fit in memory."""
    needed = count * _BYTES_PER_DELIVERY + 24 * len(graph.nodes) ** 2
    require_memory("the search", needed, "use fewer chunks or hosts")
