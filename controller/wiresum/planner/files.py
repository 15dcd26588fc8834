"""The files that describe what to plan: graphs and jobs."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Self, cast, get_args

from pydantic import BeforeValidator, Field, model_validator

from wiresum.common.files import FilePath
from wiresum.common.schedule import Collective
from wiresum.controller.topology import load_topology
from wiresum.controller.topology.document import Document, NullWord, read_document
from wiresum.controller.topology.resolve import resolve
from wiresum.controller.topology.validation import (
    Delay,
    Entry,
    JobName,
    Name,
    Rate,
    Size,
    integer,
    scalar,
    suggestion,
    validate_as,
)
from wiresum.planner.graph import Edge, Graph, Node, SwitchMode, fabric_graph
from wiresum.planner.jobs import Flow, Job, parse_collective

GRAPH_VERSION = 1
JOBS_VERSION = 1


def _mode(text: str) -> SwitchMode:
    if text.lower() not in get_args(SwitchMode):
        raise ValueError(f"unknown mode {text[:40]!r}; a switch can forward, copy or sum")
    return cast(SwitchMode, text.lower())


def _listed(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


_Names = Annotated[list[Name], BeforeValidator(_listed)]


class _HostEntry(Entry):
    may_be_a_name = True
    name: Name
    buffer: Size | None = None


class _SwitchEntry(Entry):
    may_be_a_name = True
    name: Name
    mode: Annotated[SwitchMode, scalar(_mode)] = "forward"


class _LinkEntry(Entry):
    a: Name | None = None
    b: Name | None = None
    source: Name | None = Field(None, alias="from")
    to: Name | None = None
    rate: Rate | None = None
    delay: Delay = 0.0

    @classmethod
    def needs_name(cls, key: str, data: dict[str, object]) -> bool:
        other_end = data.get({"a": "b", "b": "a", "from": "to", "to": "from"}.get(key, ""))
        return other_end is not None and not isinstance(other_end, NullWord)

    @property
    def directions(self) -> list[tuple[str, str]]:
        if self.a and self.b and not (self.source or self.to):
            return [(self.a, self.b), (self.b, self.a)]
        if self.source and self.to and not (self.a or self.b):
            return [(self.source, self.to)]
        return []


class _GraphFile(Entry):
    version: Annotated[int, integer(1, GRAPH_VERSION)] = GRAPH_VERSION
    hosts: Annotated[list[_HostEntry], Field(min_length=1, fail_fast=True)]
    switches: Annotated[list[_SwitchEntry], Field(fail_fast=True)] = Field([])
    links: Annotated[list[_LinkEntry], Field(min_length=1, fail_fast=True)]


class _FlowEntry(Entry):
    source: Name = Field(alias="from")
    to: _Names
    size: Size


class _JobEntry(Entry):
    name: JobName | None = None
    collective: Annotated[Collective, scalar(parse_collective)] = "demands"
    size: Size = 0
    hosts: _Names = Field([])
    root: Name | None = None
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    demands: list[_FlowEntry] = Field([])
    matrix: list[list[Size]] = Field([])

    @classmethod
    def needs_name(cls, key: str, data: dict[str, object]) -> bool:
        hosts = data.get("hosts")
        return key == "name" or (key == "root" and isinstance(hosts, list) and data[key] in hosts)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.collective == "demands") != bool(self.demands or self.matrix):
            raise ValueError("give either 'collective' and 'size', or 'demands' or 'matrix'")
        if self.collective == "demands" and self.size:
            raise ValueError("each demand has its own size, so leave out the job's")
        count = len(self.hosts)
        if self.matrix and [len(row) for row in self.matrix] != [count] * count:
            raise ValueError(f"the matrix needs a row and a column for each of the {count} 'hosts'")
        return self

    def flows(self) -> Iterator[Flow]:
        for entry in self.demands:
            yield Flow(entry.source, tuple(entry.to), entry.size)
        for source, row in zip(self.hosts, self.matrix, strict=False):
            for target, size in zip(self.hosts, row, strict=True):
                yield Flow(source, (target,), size)


class _JobsFile(Entry):
    version: Annotated[int, integer(1, JOBS_VERSION)] = JOBS_VERSION
    jobs: Annotated[list[_JobEntry], Field(min_length=1, fail_fast=True)]


def load_graph(
    source: FilePath, *, rate: int | None = None, mode: SwitchMode | None = None
) -> Graph:
    """Reads a graph file, or a fabric from a generator or from a file whose hosts name a switch.

    `rate` is for links that have none, and `mode` replaces that of the switches.
    """
    described = read_document(source) if os.path.lexists(source) else os.fspath(source)
    return graph_of(described, rate=rate, mode=mode)


def graph_of(
    source: Document | str, *, rate: int | None = None, mode: SwitchMode | None = None
) -> Graph:
    """As `load_graph`, for a file that has been read or for a generator."""
    if isinstance(source, str) or _is_fabric(source):
        topology = load_topology(source) if isinstance(source, str) else resolve(source)
        graph = fabric_graph(topology, rate=rate)
        plain = {switch.name for switch in topology.switches if not switch.aggregate}
    else:
        graph, plain = _read_graph(source, rate), set()
    if mode is None:
        return graph
    nodes = (replace(n, mode=mode) if n.mode and n.name not in plain else n for n in graph.nodes)
    return Graph(tuple(nodes), graph.edges, graph.next_hop if mode == "forward" else None)


def _is_fabric(document: Document) -> bool:
    hosts = document.data.get("hosts") if isinstance(document.data, dict) else None
    return isinstance(hosts, list) and any(isinstance(h, dict) and "switch" in h for h in hosts)


def _read_graph(document: Document, rate: int | None) -> Graph:
    file = validate_as(document, _GraphFile, GRAPH_VERSION)
    nodes: dict[str, Node] = {}
    for key, listed in (
        ("hosts", [Node(host.name, None, host.buffer) for host in file.hosts]),
        ("switches", [Node(switch.name, switch.mode) for switch in file.switches]),
    ):
        for number, node in enumerate(listed):
            if nodes.setdefault(node.name, node) is not node:
                raise document.error((key, number), f"the name {node.name} is used twice")
    edges: dict[tuple[str, str], Edge] = {}
    for number, link in enumerate(file.links):
        place, speed = ("links", number), link.rate or rate
        if not link.directions:
            raise document.error(
                place, "give 'a' and 'b' for both ways, or 'from' and 'to' for one"
            )
        if speed is None:
            raise document.error(place, "the link has no rate: give it one, or use --rate")
        for source, target in link.directions:
            for name in (source, target):
                if name not in nodes:
                    hint = suggestion(name, nodes)
                    raise document.error(place, f"unknown host or switch {name!r}{hint}")
            if source == target:
                raise document.error(place, f"the link leads from {source} to itself")
            if (source, target) in edges:
                raise document.error(
                    place,
                    f"a second link from {source} to {target}: give one with their total rate",
                )
            edges[source, target] = Edge(source, target, speed, link.delay)
    return Graph(tuple(nodes.values()), tuple(edges.values()))


def load_jobs(path: FilePath) -> list[Job]:
    document = read_document(path)
    jobs: dict[str, Job] = {}
    entries = validate_as(document, _JobsFile, JOBS_VERSION).jobs
    # A program that dumps its jobs as YAML writes `name: null` for each that has no name.
    unnamed = (None, "null") if sum(entry.name == "null" for entry in entries) > 1 else (None,)
    for number, entry in enumerate(entries):
        name = f"job{number + 1}" if entry.name in unnamed else str(entry.name)
        if name in jobs:
            raise document.error(("jobs", number), f"the name {name} is used twice")
        hosts, flows = tuple(entry.hosts), tuple(entry.flows())
        jobs[name] = Job(entry.collective, entry.size, hosts, entry.root, entry.weight, name, flows)
    return list(jobs.values())
