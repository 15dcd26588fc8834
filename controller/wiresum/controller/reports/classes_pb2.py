"""Generated from controller.proto by generate.py. Do not edit."""

from dataclasses import dataclass

from wiresum.controller.reports import methods

__all__ = [
    "SwitchStatus",
    "HostStatus",
    "LinkFault",
    "Fabric",
    "RankStatus",
    "Choice",
    "JobStatus",
    "TreeNode",
    "TreeLink",
    "Site",
    "Tree",
    "Usage",
    "JobCounters",
    "Pool",
    "LiveSlot",
    "LinkLoad",
    "Event",
    "RankLoss",
    "Finding",
    "Explanation",
]


@dataclass(frozen=True)
class SwitchStatus:
    """A switch, and whether the controller has programmed it.

    name: As in the topology.
    kind: "embedded", "bmv2", "server", or as in the topology file.
    address: Of its P4Runtime server.
    ready: Whether it is connected, and holds the pipeline and all its entries.
    problem: Why it is not ready.
    """

    name: str
    kind: str
    address: str
    ready: bool
    problem: str


@dataclass(frozen=True)
class HostStatus(methods.HostStatus):
    """A machine on which ranks may run.

    name: As in the topology.
    ip: Its address on the fabric.
    switch: The switch that it is cabled to. Empty on a routed network.
    local: Whether its workers send from loopback to a gateway.
    jobs: The jobs that have a rank here.
    """

    name: str
    ip: str
    switch: str
    local: bool
    jobs: tuple[str, ...] = ()


@dataclass(frozen=True)
class LinkFault:
    """A link between switches that does not work.

    link: Its ends, as "leaf1:3-spine1:1".
    problem: Begins with "dead", "miscabled" or "unusable".
    """

    link: str
    problem: str


@dataclass(frozen=True)
class Fabric(methods.Fabric):
    """The switches and hosts that a controller manages.

    switches: In the topology's order.
    hosts: In the topology's order.
    faults: The links that trees and routes avoid.
    routed: Whether it is an ordinary network, whose hosts and servers are learned.
    learns_at: The service address, if it is a cabled fabric that learns its hosts.
    """

    switches: tuple[SwitchStatus, ...]
    hosts: tuple[HostStatus, ...]
    faults: tuple[LinkFault, ...] = ()
    routed: bool = False
    learns_at: str = ""


@dataclass(frozen=True)
class RankStatus:
    """One rank of a job.

    rank: From 0.
    host: None until it has joined and has a host.
    state: "absent", "live", "expired" (silent), "left" or "gone".
    """

    rank: int
    host: str | None
    state: str


@dataclass(frozen=True)
class Choice:
    """How a job runs one collective at about one size.

    collective: Such as "allreduce".
    root: The root's rank, if the collective has one.
    size: In bytes.
    algorithm: "switch", "ring" or "plan".
    predicted_seconds: By algorithm.
    problem: Why there is no plan.
    """

    collective: str
    root: int | None
    size: int
    algorithm: str
    predicted_seconds: dict[str, float]
    problem: str


@dataclass(frozen=True)
class JobStatus:
    """One job. The fields from `job_id` to `root` are None until all its ranks have joined.

    name: The name under which its ranks joined.
    state: "forming", "installing", "running" or "finished".
    size: The number of ranks.
    priority: The priority in effect. A larger one evicts a smaller.
    quota: The cap on slots that the job asked for.
    job_id: Its number in packets and tables, which a later job may reuse.
    epoch: Tells it apart from other jobs that have had its id.
    window: The most chunks that a rank may have in flight.
    slots: The fewest that it may use on a switch where it merges, or those on all its servers together.
    root: The root switch of its first tree. None on a routed network.
    age_seconds: From the first join until now, or until it finished.
    ranks: In rank order.
    why_on_hosts: Why the hosts make its sums. Empty if switches do.
    straggler: The rank that the others wait for, if there is one.
    straggling: A sentence that says how long they wait.
    algorithm: "plan" if any collective follows one, else "switch", "ring" or, with no server, "direct".
    choices: The algorithms that were chosen by predicted time.
    sites: On a routed network, how many it spans, once that is known. Otherwise 0.
    servers: There, the servers that its ranks may send their chunks to.
    """

    name: str
    state: str
    size: int
    priority: int
    quota: int | None
    job_id: int | None
    epoch: int | None
    window: int | None
    slots: int | None
    root: str | None
    age_seconds: float
    ranks: tuple[RankStatus, ...]
    why_on_hosts: str
    straggler: int | None
    straggling: str
    algorithm: str
    choices: tuple[Choice, ...] = ()
    sites: int = 0
    servers: tuple[str, ...] = ()


@dataclass(frozen=True)
class TreeNode:
    """One switch of one tree.

    switch: Its name.
    kind: As in `SwitchStatus`.
    parent: None at the root.
    children: The switches that send their sums to it.
    ranks: Those whose host is on this switch.
    quota: The most slots that the job may hold. 0 where the switch only forwards.
    tree: Which of the job's trees, from 0.
    """

    switch: str
    kind: str
    parent: str | None
    children: tuple[str, ...]
    ranks: tuple[RankStatus, ...]
    quota: int
    tree: int


@dataclass(frozen=True)
class TreeLink:
    """The tensors that one allreduce sends between two neighbours. Computed, not measured.

    a: A host or a switch.
    b: Its neighbour.
    tensors_from_a: None if the hosts do the summing.
    tensors_from_b: None if the hosts do the summing.
    server_tensors: Each way, with a parameter server on a host instead.
    """

    a: str
    b: str
    tensors_from_a: float | None
    tensors_from_b: float | None
    server_tensors: float


@dataclass(frozen=True)
class Site:
    """Ranks of one job that are close to each other on a routed network.

    ranks: In rank order.
    servers: Those that sum for these ranks.
    """

    ranks: tuple[RankStatus, ...]
    servers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tree:
    """Where a job is summed: one tree of switches, or several that share its chunks.

    job: Its name. Empty in a preview.
    root: The root switch of the first tree.
    nodes: Tree by tree, parents before their children.
    shares: Each tree's part of the chunks.
    server_host: Where the parameter server of the comparison in `links` would run.
    links: The links that the trees or that server use.
    sites: On a routed network each node is a server, and these take the place of all the other fields.
    """

    job: str
    root: str
    nodes: tuple[TreeNode, ...]
    shares: tuple[float, ...]
    server_host: str
    links: tuple[TreeLink, ...] = ()
    sites: tuple[Site, ...] = ()


@dataclass(frozen=True)
class Usage:
    """One job on one switch. `held` and `counters` are read from the switch.

    job: The job's name.
    switch: The switch's name.
    kind: As in `SwitchStatus`.
    priority: The priority by which the switch evicts.
    quota: The most slots that the job may hold.
    held: The slots that it holds now.
    counters: Packets since the job began, by the names in `wiresum.p4.EVENTS`.
    guarantee: The slots that no other job may take from it.
    share_in_switch: The part that it made of the additions that fell to it.
    """

    job: str
    switch: str
    kind: str
    priority: int
    quota: int
    held: int
    counters: dict[str, int]
    guarantee: int
    share_in_switch: float | None


@dataclass(frozen=True)
class JobCounters(methods.JobCounters):
    """What the switches have done with one job's packets.

    job: Its name.
    final: Whether the job has finished, so that the counts will not change.
    switches: Each switch that its trees use or have used.
    """

    job: str
    final: bool
    switches: tuple[Usage, ...] = ()


@dataclass(frozen=True)
class Pool:
    """One switch's aggregation memory.

    switch: Its name.
    kind: As in `SwitchStatus`.
    ready: If not, nothing could be read from it.
    slots: The size of the pool. A slot holds the partial sum of one chunk.
    held: The slots that are taken now.
    slot_bytes: Register bytes for all `slots`.
    ticket_bytes: Register bytes for the tickets that jobs have reserved.
    jobs: Each job whose trees use the switch.
    """

    switch: str
    kind: str
    ready: bool
    slots: int
    held: int
    slot_bytes: int
    ticket_bytes: int
    jobs: tuple[Usage, ...] = ()


@dataclass(frozen=True)
class LiveSlot:
    """A slot in which a partial sum waits for more ranks.

    switch: The switch's name.
    index: The slot's place in the pool.
    job: The job's name.
    sequence: The chunk's number.
    ranks: Those in the partial sum.
    waiting_for: Those below the switch that are not in it.
    """

    switch: str
    index: int
    job: str
    sequence: int
    ranks: tuple[int, ...]
    waiting_for: tuple[int, ...] = ()


@dataclass(frozen=True)
class LinkLoad:
    """What one direction of a link has carried since the switch's pipeline was loaded.

    source: The host or switch that sends.
    target: The one that receives.
    bytes: Of whole frames.
    packets: The number of frames.
    rate: In bits a second, if the topology states one.
    """

    source: str
    target: str
    bytes: int
    packets: int
    rate: int | None = None


@dataclass(frozen=True)
class Event:
    """Something that happened on the fabric.

    number: Counts up, across restarts of the controller too.
    time: Seconds since 1970.
    kind: "admission", "departure", "preemption", "move", "failure", "recovery" or "reload".
    message: The event in a sentence.
    job: The job concerned. In a preemption, the one that took slots.
    victim: In a preemption, the job that lost slots.
    switch: The switch concerned.
    """

    number: int
    time: float
    kind: str
    message: str
    job: str | None
    victim: str | None
    switch: str | None


@dataclass(frozen=True)
class RankLoss:
    """The share of packets that the link of a rank's host has lately lost. None where it is not known.

    job: The job's name.
    rank: From 0.
    host: The host's name.
    sent: Of those from the host.
    received: Of those to it.
    repaired: The share of the rank's chunks that needed repair, for any cause.
    """

    job: str
    rank: int
    host: str
    sent: float | None
    received: float | None
    repaired: float | None


@dataclass(frozen=True)
class Finding:
    """One thing that limits a job.

    cause: "late_rank", "slow_link", "lossy_link", "shared_link", "slots", "busy_processor",
    "small_calls", or else "none", "idle" or "unknown".
    summary: The cause and its culprit, in a sentence.
    evidence: What was measured, in sentences.
    speedup: At most how many times as fast the job would run without it.
    advice: What to do. Empty if there is nothing.
    ranks: The ranks at fault.
    hosts: The hosts at fault.
    links: As "h1 > leaf1" for one direction, or "h1 - leaf1" for either.
    jobs: The other jobs that take what this one lacks.
    """

    cause: str
    summary: str
    evidence: tuple[str, ...]
    speedup: float | None
    advice: str
    ranks: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """What limits a job's speed, judged from watching it for a few seconds.

    job: Its name.
    seconds: How long it was watched.
    cause: That of the first finding.
    unknown: What could not be seen, in sentences.
    findings: At least one, and the most costly first.
    """

    job: str
    seconds: float
    cause: str
    unknown: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
