"""The entries that the controller gives a leaf, and frames that reach it, as C for switch.c."""

import numpy as np

from wiresum import p4
from wiresum.controller.core.entries import MulticastGroup
from wiresum.controller.topology import load_topology
from wiresum.testbed.simulator import Simulation
from wiresum.testbed.simulator.switches import blank_entries, encode

SLOTS = 2
LEAF = "leaf1"
HEADER_BYTES = 106
ARP_REQUEST = bytes.fromhex("ff" * 12 + "0806 0001 0800 0604 0001" + "00" * 16 + "0a000001")


def literal(data):
    return "NULL" if data is None else '"' + "".join(f"\\{byte:o}" for byte in data) + '"'


def run_jobs():
    """The leaf is a branch for two jobs and the root of a third."""
    entries = set()

    def program(worker):
        entries.update(simulation.switches[LEAF].entries)
        yield worker.allreduce(np.ones(1000, np.float32))

    with Simulation(load_topology("leafspine:1,2,2"), slots=SLOTS, traces=True) as simulation:
        for priority, hosts in enumerate((["h1", "h2", "h3"], ["h1", "h2"], ["h2", "h1", "h4"])):
            simulation.start_job(f"job{priority}", hosts, program, priority=priority, window=2)
        simulation.run()
        frames = [
            (frame.wire.span.target_port, frame.length, frame.head)
            for frame in simulation.take_trace()
            if frame.fate == "arrived" and frame.wire.span.target == LEAF
        ]
    return sorted(entries, key=repr), frames


def fixture():
    entries, frames = run_jobs()
    frames += [(1, len(ARP_REQUEST), ARP_REQUEST), (1, 60, bytes(12) + b"\x88\xb5")]
    frames += [(p4.CPU_PORT, 11, bytes([each, *bytes(9), 1])) for each in p4.Operation]
    rows = [
        encode(p4.STANDARD, entry) for entry in entries if not isinstance(entry, MulticastGroup)
    ]
    lines = [f"#define SLOTS {SLOTS}", f"#define CPU_PORT {p4.CPU_PORT}", "const Row rows[] = {"]
    for (table, match, priority), action, data in (*blank_entries(p4.STANDARD), *rows):
        lines += [f"{{{table},{priority},{action},{literal(match)},{literal(data)},{len(data)}}},"]
    lines += ["};", "const Group groups[] = {"]
    for group in (entry for entry in entries if isinstance(entry, MulticastGroup)):
        members = ",".join(f"{{NULL,0,{port},{rid}}}" for port, rid in sorted(group.replicas))
        lines += [f"{{{group.group_id},{len(group.replicas)},{{{members}}}}},"]
    lines += ["};", "const Sample samples[] = {"]
    for port, length, head in frames:
        lines += [f"{{{port},{length},{literal(head.ljust(HEADER_BYTES, bytes(1)))}}},"]
    return "\n".join([*lines, "};\n"])
