"""Turns what the ranks have learned into findings, each of which names machines and a cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from wiresum.common.wording import some_of
from wiresum.testbed.checkup.facts import Path, Rank
from wiresum.testbed.doctor import Check, socket_buffer_check

_LEAST_MTU = 1280
_MOST_NAMED = 8
RUNNING, FULL_SPEED = "running a job", "full speed"

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Finding(Check):
    machines: tuple[str, ...] = ()
    """Those to look at."""


@dataclass(frozen=True)
class Machine:
    name: str
    ranks: tuple[int, ...]
    version: str
    buffer_bytes: int


@dataclass(frozen=True)
class Route:
    """A `Path` with the names of its ends. A server's name starts with `server`."""

    source: str
    target: str
    address: str
    arrives: bool
    mtu: int | None
    round_trip: float | None


@dataclass(frozen=True)
class Report:
    checks: list[Finding]
    machines: list[Machine]
    paths: list[Route]

    @property
    def ok(self) -> bool:
        return all(check.ok or check.needed_for == FULL_SPEED for check in self.checks)


def diagnose(ranks: Sequence[Rank], paths: Sequence[Path], *, checked_fabric: bool) -> Report:
    diagnosis = _Diagnosis(ranks, paths)
    between = [path for path in paths if isinstance(path.target, int)]
    served = [path for path in paths if isinstance(path.target, str)]
    checks = [*diagnosis.versions(), *diagnosis.joining(checked_fabric)]
    checks += diagnosis.datagrams("UDP between machines", between, RUNNING)
    checks += diagnosis.datagrams("UDP to servers", served, "using a server")
    checks += [*diagnosis.mtus(), *diagnosis.buffers()]
    machines = [
        Machine(name, tuple(each.rank for each in own), own[0].version, own[0].buffer_bytes)
        for name, own in _grouped(ranks, lambda each: diagnosis.name(each.rank)).items()
    ]
    routes = [
        Route(*diagnosis.ends(path), path.address, path.arrives, path.mtu, path.round_trip)
        for path in paths
    ]
    return Report(checks, machines, routes)


class _Diagnosis:
    def __init__(self, ranks: Sequence[Rank], paths: Sequence[Path]) -> None:
        self._ranks, self._paths = ranks, paths
        firsts = {each.network: each for each in reversed(ranks)}
        uses = Counter(each.machine for each in firsts.values())
        # Containers and cloned machines often have the same host name.
        self._names = {
            network: each.machine + (f" (rank {each.rank})" if uses[each.machine] > 1 else "")
            for network, each in firsts.items()
        }

    def name(self, node: int | str) -> str:
        return f"server {node}" if isinstance(node, str) else self._names[self._ranks[node].network]

    def ends(self, path: Path) -> tuple[str, str]:
        return self.name(path.source), self.name(path.target)

    def versions(self) -> Iterator[Finding]:
        groups = self._machines_by(lambda each: each.version)
        if len(groups) == 1:
            yield _passed("versions", f"wiresum {self._ranks[0].version} everywhere")
            return
        detail = "; ".join(f"wiresum {each} on {_listed(names)}" for each, names in groups.items())
        remedy = "install the same version of wiresum everywhere"
        yield Finding("versions", RUNNING, False, f"they differ: {detail}", remedy, _odd(groups))

    def joining(self, checked_fabric: bool) -> Iterator[Finding]:
        name = "joining"
        groups = self._machines_by(lambda each: each.controller or "unset or invalid")
        if len(groups) > 1:
            detail = "; ".join(f"{each} on {_listed(names)}" for each, names in groups.items())
            remedy = "export the same value everywhere, as with mpirun -x WIRESUM_CONTROLLER"
            detail = f"WIRESUM_CONTROLLER is {detail}"
            yield Finding(name, RUNNING, False, detail, remedy, _odd(groups))
        problems = [(text, self.name(each.rank)) for each in self._ranks for text in each.problems]
        for text, pairs in _grouped(problems, lambda pair: pair[0]).items():
            names = _distinct(machine for _, machine in pairs)
            remedy = "mend that and run this again, to check the paths that it hid"
            yield Finding(name, RUNNING, False, f"on {_listed(names)}: {text}", remedy, names)
        if len(groups) == 1 and not problems and len({each.version for each in self._ranks}) == 1:
            whose = "the controller" if self._ranks[0].controller else "a controller on rank 0"
            fabric = ", and packets of full size cross its fabric" if checked_fabric else ""
            yield _passed(name, f"every rank reaches {whose}{fabric}")

    def datagrams(self, name: str, paths: Sequence[Path], needed_for: str) -> Iterator[Finding]:
        blocked = [path for path in paths if not path.arrives]
        if paths and not blocked:
            longest = max(path.round_trip or 0 for path in paths)
            detail = f"it passes on all {len(paths)} paths, in at most {1000 * longest:.1f} ms"
            yield _passed(name, f"{detail} there and back", needed_for)
        remedy = (
            "let UDP through the firewalls and security groups; WIRESUM_PORTS=40000-40100 keeps "
            "to a range of ports, and WIRESUM_INTERFACE chooses another network"
        )
        refused = [path for path in blocked if path.refusal]
        by_sender = _grouped(refused, lambda path: (self.name(path.source), path.refusal))
        for (machine, refusal), own in by_sender.items():
            detail = f"UDP is blocked out of {machine}, to {self._targets(own)}: {refusal}"
            yield Finding(name, needed_for, False, detail, remedy, (machine,))
        for machine, own in self._blamed([p for p in blocked if not p.refusal], paths, ways=True):
            sources = _listed(self.name(path.source) for path in own)
            detail = f"UDP is blocked from {sources} to {self._targets(own)}"
            if isinstance(own[0].target, str):
                detail += ", or on the way back"
            yield Finding(name, needed_for, False, detail, remedy, (machine,))

    def mtus(self) -> Iterator[Finding]:
        """A path is held to the usual MTU of the interfaces, and a machine's own may be less."""
        measured = [path for path in self._paths if path.mtu]
        if not measured:
            return
        own = {self.name(path.source): path.interface_mtu for path in self._paths}
        counts = Counter(own.values())
        usual = max(_LEAST_MTU, max(counts, key=lambda mtu: (counts[mtu], mtu)))
        # An interface takes a few bytes more than it sends, so the smaller direction counts.
        small: dict[int, list[Path]] = defaultdict(list)
        for pair in _grouped(measured, lambda path: frozenset(self.ends(path))).values():
            if (mtu := min(path.mtu or 0 for path in pair)) < usual:
                small[mtu] += pair
        if not small:
            least = min(path.mtu or 0 for path in measured)
            yield _passed("MTU", f"packets of {least:,} bytes pass on every open path")
        for mtu, paths in sorted(small.items()):
            needed_for, remedy = FULL_SPEED, f"jobs adapt to it, but {usual:,} would waste less"
            if mtu < _LEAST_MTU:
                needed_for, remedy = RUNNING, f"raise it to at least {_LEAST_MTU:,}"
            for machine in [name for name, interface in own.items() if interface == mtu]:
                paths = [path for path in paths if machine not in self.ends(path)]
                detail = f"the interface of {machine} has a small MTU, {mtu:,}"
                yield Finding("MTU", needed_for, False, detail, remedy, (machine,))
            for machine, theirs in self._blamed(paths, measured, ways=False):
                others = _listed(end for p in theirs for end in self.ends(p) if end != machine)
                detail = f"the path between {machine} and {others} has a small MTU, {mtu:,}"
                yield Finding("MTU", needed_for, False, detail, remedy, (machine,))

    def buffers(self) -> Iterator[Finding]:
        groups = self._machines_by(lambda each: each.buffer_bytes)
        checks = {size: socket_buffer_check(size) for size in sorted(groups)}
        if (least := checks[min(checks)]).ok:
            yield _passed(least.name, f"at least {least.detail} everywhere", FULL_SPEED)
        for size, check in checks.items():
            if not check.ok:
                detail = f"they are small on {_listed(groups[size])}: {check.detail}"
                yield Finding(check.name, FULL_SPEED, False, detail, check.remedy, groups[size])

    def _machines_by(self, key: Callable[[Rank], _Item]) -> dict[_Item, tuple[str, ...]]:
        groups = _grouped(self._ranks, key)
        return {value: _distinct(self.name(r.rank) for r in own) for value, own in groups.items()}

    def _targets(self, paths: Sequence[Path]) -> str:
        groups = _grouped(paths, lambda path: self.name(path.target))
        return _listed(
            f"{name} ({_listed(p.address for p in own)})" for name, own in groups.items()
        )

    def _blamed(
        self, paths: Sequence[Path], among: Sequence[Path], *, ways: bool
    ) -> Iterator[tuple[str, list[Path]]]:
        """Few machines that explain all the paths. With `ways`, each as a sender or a receiver."""
        tried = {key: self._pairs(own) for key, own in self._by_end(among, ways).items()}
        while paths:
            suspects = self._by_end(paths, ways)
            # Of two that explain as many, the likelier has fewer paths that work.
            ranking = {key: (self._pairs(own), -tried[key]) for key, own in suspects.items()}
            blamed = max(ranking, key=ranking.__getitem__)
            yield blamed[0], suspects[blamed]
            explained = set(map(id, suspects[blamed]))
            paths = [path for path in paths if id(path) not in explained]

    def _by_end(self, paths: Sequence[Path], ways: bool) -> dict[tuple[str, int], list[Path]]:
        """Receivers come first, since a firewall more often guards the way in."""
        ends = defaultdict(list)
        for side in (1, 0):
            for path in paths:
                ends[self.ends(path)[side], side if ways else 0].append(path)
        return ends

    def _pairs(self, paths: Sequence[Path]) -> int:
        return len({self.ends(path) for path in paths})


def _passed(name: str, detail: str, needed_for: str = RUNNING) -> Finding:
    return Finding(name, needed_for, True, detail, "")


def _grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _odd(groups: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The machines outside the largest group."""
    usual = max(groups, key=lambda value: len(groups[value]))
    return _distinct(name for value, names in groups.items() if value != usual for name in names)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _listed(names: Iterable[str]) -> str:
    return some_of(_distinct(names), _MOST_NAMED)
