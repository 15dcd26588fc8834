"""Answers the controller's question about one job. It runs as a process, which can be ended."""

import contextlib
import hashlib
import itertools
import pickle
import signal
import sys
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from wiresum import Error, InputError, p4
from wiresum.common.files import MAX_FILE_BYTES, check_file_size
from wiresum.common.schedule import ROOTED, SUMS, Schedule, dump_schedule, parse_schedule
from wiresum.controller.planning.forecast import Forecaster, RoutedForecaster
from wiresum.controller.planning.hops import hops_by_rank
from wiresum.controller.planning.questions import Advice, File, Question, without_plan
from wiresum.controller.topology import Host, Link
from wiresum.controller.topology.document import parse_document
from wiresum.planner import Graph, Job, check_schedule, fabric_graph, plan
from wiresum.planner.files import graph_of
from wiresum.planner.jobs import parse_collective
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import PLANNING_SECONDS

_SEARCH_SECONDS = 3.0
_MOST_RANKS = 256  # Beyond this no search ends in time.
_UNRATED_LINK = 10**10


def advise(question: Question) -> list[Advice]:
    """Raises InputError if the job's files are at fault."""
    if question.topology is None and not question.links:
        return _without_links(question)
    graph = _graph(question)
    question = replace(question, hosts=_hosts_in(graph, question))
    if question.schedule:
        return _given_plans(question, question.schedule, graph)
    if not question.collective:
        return []
    forecaster = _forecaster(question, graph)
    common = _forecast(question, forecaster, question.collective, question.size, question.root)
    if len(question.hosts) > _MOST_RANKS:
        return without_plan(question, common, f"plans are for up to {_MOST_RANKS} ranks")
    graph, hosts = _for_ranks(graph, question.hosts)
    root = hosts[question.root] if question.collective in ROOTED else None
    job = Job(parse_collective(question.collective), question.size, hosts, root)
    try:
        schedule = plan(graph, [job], time_limit=_SEARCH_SECONDS)
    except Error as error:
        return without_plan(question, common, str(error))
    return [_with_plan(question, forecaster, common, schedule, 0)]


def _without_links(question: Question) -> list[Advice]:
    advice = "give the job the file from `wiresum probe` as its links"
    if question.schedule:
        raise InputError(
            f"{question.schedule.name} cannot be checked on a routed network: {advice}"
        )
    problem = f"the links of a routed network are unknown: {advice}"
    return without_plan(question, question.blank_plan(), problem) if question.collective else []


def _graph(question: Question) -> Graph:
    if not question.links:
        assert question.topology is not None
        cables: list[Host | Link] = [*question.topology.hosts, *question.topology.links]
        fastest = max(_UNRATED_LINK, *(cable.rate or 0 for cable in cables))
        return fabric_graph(question.topology, rate=fastest)
    return graph_of(parse_document(_inflate(question.links), question.links.name), mode="forward")


def _hosts_in(graph: Graph, question: Question) -> tuple[str, ...]:
    """What the graph calls each rank's host."""
    if not question.links:
        return question.hosts
    known, found = set(graph.hosts), []
    for rank, host in enumerate(question.hosts):
        names = question.aliases[rank] if question.aliases else [host]
        if (name := next(filter(known.__contains__, names), None)) is None:
            file = question.links.name
            raise InputError(f"{file} describes another topology: it has no host {host}")
        found.append(name)
    return tuple(found)


def _inflate(file: File) -> bytes:
    inflater = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        content = inflater.decompress(file.deflated, MAX_FILE_BYTES + 1)
        check_file_size(file.name, len(content))
        if inflater.eof:
            return content
    raise InputError(f"{file.name} was damaged on its way to the controller")


def _given_plans(question: Question, file: File, graph: Graph) -> list[Advice]:
    if len(question.hosts) > _MOST_RANKS:
        raise InputError(f"{file.name} cannot be run: plans are for up to {_MOST_RANKS} ranks")
    schedule = parse_schedule(_inflate(file), file.name)
    if schedule.topology != graph.fingerprint:
        ours = question.links.name if question.links else "the controller's"
        raise InputError(
            f"{file.name} was made for another topology than {ours}: a node, link, rate or delay "
            "differs. Plan again, or give the job the file that it was planned for as its links"
        )
    jobs = [(n, job) for n, job in enumerate(schedule.jobs) if job.collective != "demands"]
    if not jobs:
        raise InputError(f"{file.name} plans no collective, so no call can follow it")
    if not (fitting := [(n, job) for n, job in jobs if job.hosts == question.hosts]):
        raise InputError(
            f"{file.name} is for ranks on {','.join(jobs[0][1].hosts)} in that order, "
            f"but the job's are on {','.join(question.hosts)}"
        )
    forecaster, answer = _forecaster(question, graph), []
    # Letting every switch sum leaves it to `hops_by_rank` to explain why that cannot run.
    able = tuple(replace(node, mode=node.mode and "sum") for node in graph.nodes)
    try:
        check_schedule(Graph(able, graph.edges), schedule)
        for number, job in fitting:
            root = (
                job.hosts.index(job.root)
                if job.collective in ROOTED and job.root in job.hosts
                else 0
            )
            common = _forecast(question, forecaster, job.collective, job.size, root)
            answer.append(_with_plan(question, forecaster, common, schedule, number))
    except Error as error:
        raise InputError(f"{file.name} cannot be run: {error}") from None
    return answer


def _forecaster(question: Question, graph: Graph) -> Forecaster:
    """Without a plan, ranks that share memory cross the network as one."""
    host_of_domain = dict(zip(question.domains, question.hosts, strict=True))
    graph, names = _for_ranks(graph, list(host_of_domain.values()))
    hosts = [names[domain] for domain in question.domains]
    if question.sites:
        return RoutedForecaster(graph, hosts, dict(zip(names, question.sites, strict=True)))
    return Forecaster(graph, hosts)


def _for_ranks(graph: Graph, hosts: Sequence[str]) -> tuple[Graph, tuple[str, ...]]:
    """The graph with a host for each rank and no other. Ranks on one host share its rates."""
    copies: dict[str, list[str]] = defaultdict(list)
    names = []
    for host in hosts:
        names.append(f"{host}#{len(copies[host])}" if copies[host] else host)
        copies[host].append(names[-1])
    switches = [node for node in graph.nodes if node.mode]
    copies.update((node.name, [node.name]) for node in switches)
    edges = []
    for edge in graph.edges:
        pairs = list(itertools.product(copies[edge.source], copies[edge.target]))
        edges += [replace(edge, source=a, target=b, rate=edge.rate / len(pairs)) for a, b in pairs]
    host_of, route = dict(zip(names, hosts, strict=True)), graph.next_hop

    def next_hop(switch: str, name: str) -> str:
        assert route is not None
        step = route(switch, host_of[name])
        return name if step == host_of[name] else step

    ranks = [replace(graph.nodes[graph.index[host_of[name]]], name=name) for name in names]
    return Graph((*ranks, *switches), tuple(edges), route and next_hop), tuple(names)


def _forecast(
    question: Question, forecaster: Forecaster, collective: str, size: int, root: int
) -> pb.Plan:
    tree: Mapping[tuple[str, str], float] | None = None
    if question.tree is not None:
        # A file may name its switches differently.
        tree = {} if question.links else dict(question.tree)
    seconds = forecaster.seconds(collective, round(size * _frame_overhead(question)), root, tree)
    totals = {name: forecaster.round_trip + time for name, time in seconds.items()}
    return pb.Plan(collective=collective, root=root, size=size, seconds=totals)


def _with_plan(
    question: Question, forecaster: Forecaster, common: pb.Plan, schedule: Schedule, job: int
) -> Advice:
    # Every call starts with a handshake, and a sum needs another to agree on its exponents.
    handshakes = 2 if common.collective in SUMS else 1
    planned = schedule.jobs[job].epochs * schedule.model.epoch * _frame_overhead(question)
    common.seconds["plan"] = handshakes * forecaster.round_trip + planned
    common.digest = hashlib.sha256(f"{job} {dump_schedule(schedule)}".encode()).digest()
    parts = [pb.Plan(hops=hops).SerializeToString() for hops in hops_by_rank(schedule, job)]
    return Advice(common, parts)


def _frame_overhead(question: Question) -> float:
    """Wire bytes for each byte of payload. A graph file's rates already count only payload."""
    return 1.0 if question.links else 1 + p4.FRAME_OVERHEAD_BYTES / question.payload_bytes


def main() -> None:
    # The controller keeps the deadline too, unless it has been killed.
    signal.alarm(round(PLANNING_SECONDS) + 1)
    result: list[Advice] | Error
    try:
        result = advise(pickle.load(sys.stdin.buffer))
    except InputError as error:
        result = InputError(str(error))
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
