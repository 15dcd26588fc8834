"""One switch that runs our program, with jobs installed by hand instead of by a controller.

Ports 1 to 3 lead to hosts, port 4 to a child switch, and ports 5 and 6 to parents.
"""

import random
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from itertools import product
from typing import NamedTuple

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from support.packets import RESULT, SERVICE_IP, SERVICE_MAC, Chunk, rank_set, summed
from support.transcript import Transcript
from wiresum.p4 import CPU_PORT, EVENTS, SERVICE_PORT, STANDARD, Operation, Profile

HOST_PORTS = (1, 2, 3)
CHILD, UP, OTHER_UP = TRUNKS = (4, 5, 6)
PORTS = HOST_PORTS + TRUNKS
ROOT = None

# With one of these as `stale_after`, no answer depends on the time.
AT_ONCE = 0
NEVER = 2**48 - 1


def ip_behind(port):
    return f"10.0.{port}.1"


def mac_behind(port):
    return f"02:00:00:00:00:{port:02x}"


def number(address):
    """An IP or MAC address as a table takes it."""
    return int(address.replace(":", ""), 16) if ":" in address else int(IPv4Address(address))


@dataclass(frozen=True)
class Job:
    id: int = 1
    ports: tuple[int, ...] = (1, 2, 3, UP)
    """The port behind which each rank lies."""
    parents: tuple[int | None, ...] = (UP,)
    """The uplink of each stripe's tree, or ROOT."""
    epoch: int = 0xE000_0000
    """The default is the same for all jobs, so that only their ids keep them apart."""
    window: int = 8
    priority: int = 1
    quota: int = 8
    guarantee: int = 0
    has_tickets: bool = True
    profile: Profile = STANDARD
    locals: int = 1
    """Above 1, each "rank" is a domain of so many, which take turns by sequence."""

    def but(self, **changes):
        return replace(self, **changes)

    def ranks_behind(self, *ports):
        return [rank for rank, port in enumerate(self.ports) if port in ports]

    def udp_port(self, rank, local=0):
        return 40000 + self.id % 64 * 256 + rank - local * 2000

    def chunk(self, rank, sequence=0, **changes):
        """A rank's contribution: random, but the same whenever it is asked for."""
        draw = random.Random(f"{self.id} {self.epoch} {sequence} {rank}")
        return Chunk(
            job=self.id,
            epoch=self.epoch,
            source_local=(sequence + rank) % self.locals,
            target_local=sequence % self.locals,
            sequence=sequence,
            source=rank,
            target=sequence % len(self.ports),
            ranks=rank_set(rank),
            congested=int(draw.random() < 0.2),
            exponents=draw.randbytes(6),
            payload_check=draw.getrandbits(32),
            data=draw.randbytes(self.profile.payload_bytes),
        ).but(**changes)

    def sum(self, ranks, sequence=0):
        return summed(*(self.chunk(rank, sequence) for rank in ranks))

    def host_result(self, owner, sequence=0):
        total = self.sum(range(len(self.ports)), sequence)
        return total.but(kind=RESULT, to_all=1, source=owner, target=owner)

    def packet(self, chunk):
        """The chunk as its source sends it."""
        port = self.ports[chunk.source]
        return (
            Ether(src=mac_behind(port), dst=SERVICE_MAC)
            / IP(src=ip_behind(port), dst=SERVICE_IP)
            / UDP(sport=self.udp_port(chunk.source), dport=SERVICE_PORT)
            / chunk.layer()
        )

    def entries(self):
        """(table, match, action, arguments) for all that the switch must know of this job."""
        job = {"job": self.id}
        identity = job | {"epoch": self.epoch}
        stripes = {"stripe_mask": len(self.parents) - 1}
        standing = {"priority": self.priority, "guarantee": self.guarantee}
        share = {"first_ticket": self.id * 64, "lane_mask": self.window - 1, "quota": self.quota}
        if self.has_tickets:
            yield "jobs", identity, "aggregate", stripes | standing | share
            yield "holders", identity, "defend", standing
        else:
            yield "jobs", identity, "forward_only", stripes
        for port in sorted({*self.ports, *self.parents} - {ROOT}):
            ranks = [] if port in self.parents else self.ranks_behind(port)
            yield "members", job | {"port": port}, "admit", {"ranks": rank_set(*ranks)}
        below = {"ranks": rank_set(*self.ranks_behind(*HOST_PORTS, CHILD))}
        for stripe, parent in enumerate(self.parents):
            yield "subtrees", job | {"stripe": stripe}, "await_ranks", below
            action, place = ("root", below) if parent is ROOT else ("branch", {"parent": parent})
            group = {"group": self._group(stripe)}
            yield "trees", identity | {"stripe": stripe}, action, place | group
        for (rank, port), local in product(enumerate(self.ports), range(self.locals)):
            address = {"ip": number(ip_behind(port)), "udp_port": self.udp_port(rank, local)}
            yield "directory", job | {"domain": rank, "local": local}, "address", address
            if port in HOST_PORTS:
                mac = {"mac": number(mac_behind(port))}
                replica = job | {"instance": rank + 1, "local": local}
                yield "replicas", replica, "deliver", address | mac

    def groups(self):
        workers = [(self.ports[rank], rank + 1) for rank in self.ranks_behind(*HOST_PORTS)]
        children = [(CHILD, 0)] if CHILD in self.ports else []
        for stripe, parent in enumerate(self.parents):
            uplinks = [] if parent is ROOT else [(parent, 0)]
            yield self._group(stripe), workers + children + uplinks

    def _group(self, stripe):
        return self.id * 2 + stripe


class Slot(NamedTuple):
    job: int
    sequence: int
    ranks: int


class Bench:
    """Drives a switch from `support.switches`, and keeps a transcript of its answers."""

    def __init__(self, switch, profile):
        self.switch = switch
        self.transcript = Transcript()
        self._jobs = {}
        switch.load(profile.json_path.read_text(), profile.p4info_path.read_text())
        self.configure(slots=4)
        for port in HOST_PORTS:
            host = {"port": port, "mac": number(mac_behind(port))}
            switch.insert("routes", {"destination": (number(ip_behind(port)), 32)}, "to_host", host)
        for port in TRUNKS:
            subnet = {"destination": (number(f"10.0.{port}.0"), 24)}
            switch.insert("routes", subnet, "to_switch", {"port": port})
            switch.insert("trunks", {"port": port}, "trust", {})

    def configure(self, *, slots, stale_after=NEVER):
        settings = {"service_ip": number(SERVICE_IP), "slots": slots, "stale_after": stale_after}
        self.transcript.add(settings)
        self.switch.set_default("settings", "configure", settings)

    def install(self, job):
        self._jobs[job.id] = job
        for group, replicas in job.groups():
            self.switch.set_group(group, replicas)
        for entry in job.entries():
            self.transcript.add(entry)
            self.switch.insert(*entry)
        return job

    def change(self, job, **changes):
        """Give an installed job another priority, quota or guarantee."""
        before = list(self._jobs[job.id].entries())
        self._jobs[job.id] = self._jobs[job.id].but(**changes)
        for entry in self._jobs[job.id].entries():
            if entry not in before:
                self.transcript.add(entry)
                self.switch.modify(*entry)

    def remove(self, job):
        for table, match, _, _ in job.entries():
            self.switch.delete(table, match)

    def outputs_after(self, port, frame):
        """All that leaves, in an order that no target's threads decide."""
        return self._note((port, frame), self.switch.send(port, frame))

    def send_frame(self, port, packet):
        """As `outputs_after`, but [(port, frame)], and nothing may go to the controller."""
        outputs = self.outputs_after(port, bytes(packet))
        assert all(output.port != CPU_PORT for output in outputs)
        return [(output.port, output.frame) for output in outputs]

    def frames_after(self, chunk, port=None):
        """Send a chunk, by default through its source's port."""
        job = self._jobs[chunk.job]
        return self.send_frame(port or job.ports[chunk.source], job.packet(chunk))

    def send(self, chunk, port=None):
        """As `frames_after`, but [(port, Chunk)]."""
        return [(out, Chunk.of(frame)) for out, frame in self.frames_after(chunk, port)]

    def absorb(self, *chunks):
        """Send chunks that must all stay in the switch."""
        for chunk in chunks:
            assert self.send(chunk) == []

    def packet_out(self, operation, *, index=0, job=0, tag=0, payload=b"request"):
        metadata = {"operation": int(operation), "tag": tag, "index": index, "job": job}
        return self._note((metadata, payload), self.switch.packet_out(payload, metadata))

    def ask(self, operation, **request):
        [reply] = self.packet_out(operation, **request)
        assert reply.port == CPU_PORT
        return reply.metadata

    def held(self, job):
        return self.ask(Operation.READ_POOL, job=job.id)["held"]

    def slots(self):
        """The slots in use, in the pool's order."""
        pool = self.ask(Operation.READ_POOL)
        replies = [self.ask(Operation.READ_SLOT, index=i) for i in range(pool["ever_used"])]
        taken = [Slot(r["job"], r["sequence"], r["ranks"]) for r in replies if r["epoch"]]
        assert pool["in_use"] == len(taken)
        return taken

    def events(self, job=None):
        """A job's counters that are not zero, or those of packets that belong to no job."""
        first = (job.id if job else 0) * len(EVENTS)
        cells = self.switch.counters("job_events", range(first, first + len(EVENTS)))
        counts = {name: cell[0] for name, cell in zip(EVENTS, cells, strict=True) if cell[0]}
        self.transcript.add(first, counts)
        return counts

    def _note(self, question, outputs):
        outputs = sorted(outputs, key=lambda output: (output.port, output.frame))
        timeless = [
            (output.port, output.frame, sorted((output.metadata | {"age": 0}).items()))
            for output in outputs
        ]
        self.transcript.add(question, timeless)
        return outputs
