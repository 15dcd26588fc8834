"""The fabric as data: hosts, switches and links, from a generator or a YAML or JSON file."""

from wiresum.controller.topology.files import load_topology, write_topology
from wiresum.controller.topology.model import (
    JUMBO_MTU,
    MAX_MTU,
    MAX_PORT,
    MIN_MTU,
    SERVICE_PORT,
    Host,
    Link,
    Switch,
    Topology,
)
from wiresum.controller.topology.units import parse_rate, parse_size, parse_time

__all__ = [
    "JUMBO_MTU",
    "MAX_MTU",
    "MAX_PORT",
    "MIN_MTU",
    "SERVICE_PORT",
    "Host",
    "Link",
    "Switch",
    "Topology",
    "load_topology",
    "parse_rate",
    "parse_size",
    "parse_time",
    "write_topology",
]
