"""What the controller reports to an operator. Each class mirrors the message of its name."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class SwitchStatus:
    name: str
    kind: str  # "embedded", "bmv2", or as in the topology file
    address: str
    ready: bool  # connected, and holding the pipeline and all its entries
    problem: str  # why it is not ready


@dataclass(frozen=True)
class HostStatus:
    name: str
    ip: str
    switch: str
    local: bool  # its workers send from loopback to a gateway
    jobs: tuple[str, ...]  # the jobs that have a rank here

    @property
    def idle(self) -> bool:
        return not self.jobs


@dataclass(frozen=True)
class LinkFault:
    link: str  # as "leaf1:3-spine1:1"
    problem: str  # begins with "dead", "miscabled" or "unusable"


@dataclass(frozen=True)
class Fabric:
    switches: tuple[SwitchStatus, ...]
    hosts: tuple[HostStatus, ...]  # in the topology's order
    faults: tuple[LinkFault, ...] = ()  # the links that trees and routes avoid

    @property
    def ready(self) -> bool:
        return all(switch.ready for switch in self.switches)


@dataclass(frozen=True)
class RankStatus:
    rank: int
    host: str | None
    state: str  # "absent", "live", "expired" (silent), "left" or "gone"


@dataclass(frozen=True)
class Choice:
    """How a job runs one collective at about one size."""

    collective: str
    root: int | None
    size: int
    algorithm: str  # "switch", "ring" or "plan"
    predicted_seconds: dict[str, float]  # by algorithm
    problem: str  # why there is no plan


@dataclass(frozen=True)
class JobStatus:
    """One job. The fields from `job_id` to `root` are None until all its ranks have joined."""

    name: str
    state: str  # "forming", "installing", "running" or "finished"
    size: int
    priority: int
    quota: int | None  # the cap on slots that the job asked for
    job_id: int | None
    epoch: int | None
    window: int | None
    slots: int | None  # the fewest that it may use on a switch where it merges
    root: str | None
    age_seconds: float  # from the first join until now, or until it finished
    ranks: tuple[RankStatus, ...]
    why_on_hosts: str  # empty where switches make its sums
    straggler: int | None  # the rank that the others wait for
    straggling: str  # by how much
    algorithm: str  # "plan" if any collective follows one, else "switch" or "ring"
    choices: tuple[Choice, ...]  # those made by predicted time


@dataclass(frozen=True)
class TreeNode:
    switch: str
    kind: str
    parent: str | None
    children: tuple[str, ...]
    ranks: tuple[RankStatus, ...]  # those whose host is on this switch
    quota: int  # 0 where the switch only forwards the job
    tree: int  # which of the job's trees, from 0


@dataclass(frozen=True)
class TreeLink:
    """The tensors that one allreduce sends between two neighbours. Computed, not measured."""

    a: str
    b: str
    tensors_from_a: float | None  # None if the hosts do the summing
    tensors_from_b: float | None
    server_tensors: float  # each way, with a parameter server on a host instead


@dataclass(frozen=True)
class Tree:
    job: str
    root: str  # of the first tree
    nodes: tuple[TreeNode, ...]  # tree by tree, parents before their children
    shares: tuple[float, ...]  # each tree's part of the chunks
    server_host: str
    links: tuple[TreeLink, ...]


@dataclass(frozen=True)
class Usage:
    """One job on one switch. `held` and `counters` are read from the switch."""

    job: str
    switch: str
    kind: str
    priority: int
    quota: int
    held: int
    counters: dict[str, int]  # packets since the job began, by the names in `wiresum.p4`
    guarantee: int
    share_in_switch: float | None  # of the additions that fell to this switch, those that it made


@dataclass(frozen=True)
class JobCounters:
    job: str
    final: bool
    switches: tuple[Usage, ...]

    def total(self, counter: str) -> int:
        """The sum of one counter over the job's switches."""
        return sum(usage.counters[counter] for usage in self.switches)


@dataclass(frozen=True)
class Pool:
    """One switch's memory."""

    switch: str
    kind: str
    ready: bool  # if not, nothing could be read from it
    slots: int
    held: int
    slot_bytes: int  # register bytes for all `slots`
    ticket_bytes: int  # register bytes for the tickets that jobs have reserved
    jobs: tuple[Usage, ...]


@dataclass(frozen=True)
class LiveSlot:
    switch: str
    index: int
    job: str
    sequence: int
    ranks: tuple[int, ...]  # those in the partial sum
    waiting_for: tuple[int, ...]  # those below the switch that are not


@dataclass(frozen=True)
class LinkLoad:
    """One direction of a link, in whole frames since the switch's pipeline was loaded."""

    source: str
    target: str
    bytes: int
    packets: int


def bytes_between(loads: Iterable[LinkLoad]) -> Counter[tuple[str, str]]:
    """By source and target, with parallel cables added together."""
    sent: Counter[tuple[str, str]] = Counter()
    for load in loads:
        sent[load.source, load.target] += load.bytes
    return sent


@dataclass(frozen=True)
class Event:
    number: int
    time: float  # seconds since 1970
    kind: str  # "admission", "departure", "preemption", "move", "failure", "recovery" or "reload"
    message: str
    job: str | None  # in a preemption, the one that took slots
    victim: str | None
    switch: str | None
