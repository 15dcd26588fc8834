"""Regular topologies by name: `star:8`, `leafspine:2,4,8`, `fattree:4`."""

import re
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from wiresum import InputError
from wiresum.controller.topology.document import Document, Value
from wiresum.controller.topology.model import MAX_PORT

MAX_FAT_TREE = 48
MAX_HOSTS = 2**15


class _Shape(NamedTuple):
    leaves: list[str]
    hosts_per_leaf: int
    upper: list[str]
    links: list[tuple[str, str]]


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _star(hosts: int) -> _Shape:
    return _Shape(["s1"], hosts, [], [])


def _leaf_spine(spine_count: int, leaf_count: int, hosts_per_leaf: int) -> _Shape:
    if spine_count + hosts_per_leaf > MAX_PORT:
        raise ValueError(f"a leaf would need more than a switch's {MAX_PORT} ports")
    if max(spine_count, hosts_per_leaf) * leaf_count > MAX_HOSTS:
        raise ValueError(f"the limit is {MAX_HOSTS:,} hosts and as many links")
    leaves, spines = _numbered("leaf", leaf_count), _numbered("spine", spine_count)
    return _Shape(leaves, hosts_per_leaf, spines, list(product(leaves, spines)))


def _fat_tree(k: int) -> _Shape:
    if k % 2 or k > MAX_FAT_TREE:
        raise ValueError(f"K must be even, from 2 to {MAX_FAT_TREE}")
    half = k // 2
    leaves, spines = _numbered("leaf", k * half), _numbered("spine", k * half)
    cores = _numbered("core", half * half)
    wiring = list(product(range(k), range(half), range(half)))
    links = [(leaves[pod * half + i], spines[pod * half + j]) for pod, i, j in wiring]
    links += [(spines[pod * half + i], cores[i * half + j]) for pod, i, j in wiring]
    return _Shape(leaves, half, spines + cores, links)


_GENERATORS: dict[str, tuple[Callable[..., _Shape], str]] = {
    "star": (_star, "HOSTS"),
    "leafspine": (_leaf_spine, "SPINES,LEAVES,HOSTS_PER_LEAF"),
    "fattree": (_fat_tree, "K"),
}
USAGE = ", ".join(f"{name}:{arguments}" for name, (_, arguments) in _GENERATORS.items())


def names_generator(text: str) -> bool:
    return _split(text)[0] in _GENERATORS


def generate(text: str) -> Document:
    """What a file would hold for the generator's topology."""
    name, numbers = _split(text)
    generator, arguments = _GENERATORS[name]
    if len(numbers) != len(arguments.split(",")) or not all(
        re.fullmatch("[0-9]{1,9}", number) and 1 <= int(number) <= MAX_PORT for number in numbers
    ):
        raise InputError(
            f"bad topology {text[:60]!r}: write {name}:{arguments}, "
            f"with whole numbers from 1 to {MAX_PORT}"
        )
    try:
        shape = generator(*map(int, numbers))
    except ValueError as error:
        raise InputError(f"bad topology {text[:60]!r}: {error}") from None
    attachments = [leaf for leaf in shape.leaves for _ in range(shape.hosts_per_leaf)]
    data: dict[str, Value] = {
        "switches": [*shape.leaves, *shape.upper],
        "hosts": [{"name": f"h{n}", "switch": leaf} for n, leaf in enumerate(attachments, 1)],
        "links": [{"a": lower, "b": upper} for lower, upper in shape.links],
    }
    return Document(text, data)


def _split(text: str) -> tuple[str, list[str]]:
    name, _, arguments = text.partition(":")
    return re.sub("[-_ ]", "", name.lower()), [part.strip() for part in arguments.split(",")]
