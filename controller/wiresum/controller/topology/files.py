"""Loads a topology from wherever the user names, and writes one out."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import yaml

from wiresum import InputError
from wiresum.common.files import FilePath
from wiresum.controller.topology import generators
from wiresum.controller.topology.document import Document, read_document
from wiresum.controller.topology.model import FORMAT_VERSION, Host, Link, Switch, Topology
from wiresum.controller.topology.resolve import resolve


def load_topology(source: FilePath) -> Topology:
    """Reads a YAML or JSON file, or builds a regular topology.

    The generators are `star:HOSTS`, `leafspine:SPINES,LEAVES,HOSTS_PER_LEAF` and `fattree:K`. Ports
    and addresses that a file leaves out are assigned. Raises InputError, with the line of the
    mistake.
    """
    return resolve(_document(source))


def load_cluster(source: FilePath) -> Topology:
    """As `load_topology`, for a real cluster's daemons, so it may be a `LearningTopology`."""
    return resolve(_document(source), may_learn=True)


def _document(source: FilePath) -> Document:
    if isinstance(source, str) and not (source and os.path.lexists(source)):
        if generators.names_generator(source):
            return generators.generate(source)
        raise InputError(
            f"topology {source!r} is neither a file nor a generator ({generators.USAGE})"
        )
    return read_document(source)


def write_topology(topology: Topology, path: FilePath) -> None:
    """Writes a file that loads as the same topology: JSON if the name ends so, else YAML."""
    data = {
        "version": FORMAT_VERSION,
        "mtu": topology.mtu,
        "service_ip": str(topology.service_ip),
        "service_mac": topology.service_mac,
        "switches": [_entry(switch) for switch in topology.switches],
        "hosts": [_entry(host) for host in topology.hosts],
        "links": [_entry(link) for link in topology.links],
    }
    path = Path(path)
    if path.suffix.lower() == ".json":
        text = json.dumps(data, indent=2) + "\n"
    else:
        text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=200)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _entry(part: Host | Switch | Link) -> dict[str, object]:
    entry = {key: value for key, value in asdict(part).items() if value is not None}
    if "ip" in entry:
        entry["ip"] = str(entry["ip"])
    if "rate" in entry:
        entry["rate"] = f"{entry['rate']}bit"
    if delay := entry.pop("delay", 0):
        entry["delay"] = f"{delay!r}s"
    return entry
