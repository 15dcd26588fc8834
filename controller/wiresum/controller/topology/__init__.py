"""The fabric as data: hosts, switches and the links between them.

    topology = load_topology("leafspine:2,4,8")  # or the path of a YAML or JSON file
    write_topology(topology, "fabric.yaml")

A `Topology` is frozen and complete: loading fills in every port and address that a file leaves out.
Each `Host` has one cable to a `Switch`, and a `Link` joins two switches. Rates are in bits per
second, delays in seconds and memory in bytes. A file with `learn: true` is not complete, so only a
real cluster's daemons read it, with `files.load_cluster`.

A file is parsed by `document`, checked against `schema` and completed by `resolve`. Graph, jobs and
workload files share `document`, `validation` and `units`. `network` finds routes in a topology.
"""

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
