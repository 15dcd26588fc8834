"""Two v1model programs that have nothing to do with aggregation, with entries and seeded frames.

`PYTHONPATH=tests python -m support.unrelated_programs` compiles them and records BMv2's answers.
"""

import hashlib
import json
import random
import struct
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

from support.switches import start_switch
from wiresum.p4.compile import compile_program
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.entries import Action, Between, Entry, Masked, Prefix
from wiresum.softswitch.program import load_program

FOLDER = Path(__file__).parents[1] / "switch/programs"
GROUP = [(1, 5), (2, 6), (3, 7), (4, 8)]
PORTS = range(1, 5)
FRAMES = 500
RECORDING_VERSION = 1


@dataclass(frozen=True)
class Case:
    name: str
    entries: list[tuple[str, Entry]]
    make_frame: Callable[[random.Random], bytes]
    counters: tuple[str, ...] = ()
    counted_tables: tuple[str, ...] = ()

    def path(self, suffix):
        return FOLDER / (self.name + suffix)

    def document(self):
        return json.loads(self.path(".json").read_text())

    def frames(self, count=FRAMES):
        """(port, frame) pairs, of which some are cut short."""
        rng = random.Random(self.name)
        for _ in range(count):
            frame = self.make_frame(rng)
            length = rng.randint(1, len(frame)) if rng.random() < 0.15 else len(frame)
            yield rng.choice(PORTS), frame[:length]

    def datapath(self):
        datapath = Datapath(load_program(self.path(".json").read_text()))
        for table, entry in self.entries:
            datapath.table(table).insert(entry)
        datapath.set_group(1, GROUP)
        return datapath

    def answers(self, switch):
        """A digest of what each frame causes in a switch behind P4Runtime, and its counters."""
        switch.load(self.path(".json").read_text(), self.path(".p4info.txtpb").read_text())
        for table, entry in self.entries:
            switch.insert(table, _plain(entry.match), *astuple(entry.action), entry.priority)
        switch.set_group(1, GROUP)
        outputs = [_digest(switch.send(port, frame)) for port, frame in self.frames()]
        counts = [count for name in self.counters for count in switch.counters(name)]
        counts += [
            switch.direct_counter(table, _plain(entry.match), entry.priority)
            for table, entry in self.entries
            if table in self.counted_tables
        ]
        sources = self.path(".p4").read_bytes() + self.path(".json").read_bytes()
        return {
            "version": RECORDING_VERSION,
            "program": hashlib.sha256(sources).hexdigest(),
            "outputs": outputs,
            "counts": [list(count) for count in counts],
        }


def _plain(match):
    return {key: part if isinstance(part, int) else astuple(part) for key, part in match.items()}


def _digest(outputs):
    content = b"".join(struct.pack(">HH", port, len(frame)) + frame for port, frame, _ in outputs)
    return f"{len(outputs)}:{hashlib.sha256(content).hexdigest()[:8]}"


def ipv4(source, destination, protocol=6, *, ttl=9, version=4, words=5, fragment=0):
    start = struct.pack(">BBHIBB", version << 4 | words, 0, 40, fragment, ttl, protocol)
    addresses = struct.pack(">II", source, destination)
    checksum = -sum(struct.unpack(">9H", start + addresses)) % 0xFFFF
    return start + checksum.to_bytes(2) + addresses


def _near(rng, address, width):
    """An address that shares a prefix of random length with the given one."""
    return address ^ rng.getrandbits(rng.randint(0, width))


_SITE, _SITE6 = 0x0A010200, 0x20010DB8_00000001_AB000000_00000000


def _firewall_frame(rng):
    frame = rng.randbytes(12)
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2, 3, 4])):
        frame += rng.choice([b"\x81\x00"] * 5 + [b"\x91\x00"]) + rng.randbytes(2)
    kind = rng.random()
    if kind < 0.05:
        return frame + rng.randbytes(20)
    if kind < 0.3:
        return frame + b"\x86\xdd" + rng.randbytes(24) + _near(rng, _SITE6, 128).to_bytes(16)
    header = ipv4(
        _near(rng, _SITE, 12),
        _near(rng, _SITE, 32),
        rng.choice([1, 6, 6, 17, 19, 20]),
        ttl=rng.randint(0, 3),
        version=rng.choice([4] * 12 + [5]),
        words=rng.choice([5] * 9 + [3, 6, 15]),
        fragment=rng.choice([0, 0, 0, 0x4000, 7]),
    )
    if rng.random() < 0.1:
        header = header[:10] + rng.randbytes(2) + header[12:]
    port = rng.choice([0, 19, 20, 23, 24, 80, 1023, 1024, 65535])
    return frame + b"\x08\x00" + header + struct.pack(">HH", 9, port) + rng.randbytes(9)


def _sketch_frame(rng):
    flow = (rng.randrange(8) << 13 | 77).to_bytes(2) + rng.randrange(30).to_bytes(4)
    port = rng.choice([b"\0\1", b"\x7f\xff", b"\x80\0"])
    # Runs of equal bytes make long carries, and values at the ends of their ranges.
    runs = [rng.choice([bytes(9), b"\xff" * 9, rng.randbytes(9)]) for _ in range(13)]
    sample = b"".join(runs)[rng.randrange(9) :][: rng.randint(91, 108)]
    return flow + port + rng.randbytes(2) + sample


def _entry(table, match, action, priority=0, **arguments):
    return table, Entry(match, Action(action, arguments), priority)


FIREWALL = Case(
    "firewall",
    [
        _entry("access", {"port": Between(20, 23), "protocol": 6}, "deny", 30),
        _entry("access", {"source": Masked(0x11, 0x33)}, "classify", 40, **{"class": 99}),
        _entry("access", {"port": Between(1024, 65535)}, "classify", 10, **{"class": 3}),
        _entry("access", {"protocol": 17}, "classify", 20, **{"class": 4}),
        _entry("access", {"port": Between(0, 19)}, "classify", 5, **{"class": 5}),
        _entry("routes", {"destination": Prefix(_SITE, 24)}, "forward", port=3),
        _entry("routes", {"destination": Prefix(_SITE, 32)}, "forward", port=4),
        _entry("routes", {"destination": Prefix(0x0A010000, 17)}, "flood", group=1),
        _entry("routes", {"destination": Prefix(0x0A010000, 16)}, "flood", group=2),
        _entry("routes", {"destination": Prefix(0x0A000000, 9)}, "forward", port=511),
        _entry("routes6", {"side": 0, "destination": Prefix(_SITE6, 72)}, "forward", port=3),
        _entry("routes6", {"side": 0, "destination": Prefix(_SITE6, 101)}, "forward", port=4),
        _entry("routes6", {"side": 1, "destination": Prefix(1 << 125, 15)}, "forward", port=1),
    ],
    _firewall_frame,
    counters=("arrivals",),
    counted_tables=("access",),
)
SKETCH = Case(
    "sketch",
    [
        _entry("treatments", {"kind": 1}, "blend", salt=(1 << 131) // 7, places=3),
        _entry("treatments", {"kind": 2}, "blend", salt=(1 << 131) - 1, places=64),
        _entry("treatments", {"kind": 3}, "turn"),
        _entry("treatments", {"kind": 4}, "add_lanes"),
        _entry("treatments", {"kind": 7}, "add_lanes"),
    ],
    _sketch_frame,
)
CASES = [FIREWALL, SKETCH]


def record():
    for case in CASES:
        config, p4info = compile_program(case.path(".p4"))
        case.path(".json").write_text(config)
        case.path(".p4info.txtpb").write_text(p4info)
        with start_switch("bmv2", PORTS) as switch:
            case.path(".answers.json").write_text(json.dumps(case.answers(switch)) + "\n")


if __name__ == "__main__":
    record()
