"""The campaign catches bugs that other aggregation systems have had, and slips in the library.

Each is planted alone in a copy of the sources. Those in the P4 need p4c, at 25 s each.
"""

import shutil
import subprocess
import sys

import pytest

from support.source_copy import ROOT, copy_sources
from wiresum.p4.compile import COMPILER

AGGREGATION = "p4src/wiresum/p4/source/aggregation.p4"
TUNNELS = "hostlib/wiresum/native/wire/tunnels.c"
# For each bug: the problems that should give it away, its file, and its replacements.
BUGS = {
    "one-bit slot version": (
        ("damaged packets", "wrong result"),
        AGGREGATION,
        {
            "ticket_lookup.apply(hdr, index, ticket);": """
                epoch_t epoch;
                sequence_t sequence;
                ticket_epoch.read(epoch, index);
                ticket_sequence.read(sequence, index);
                if (hdr.payload.isValid() && epoch == hdr.wiresum.epoch
                    && hdr.wiresum.sequence < sequence
                    && (bit<32>) (sequence ^ hdr.wiresum.sequence) & (meta.window_mask + 1) == 0) {
                    hdr.wiresum.sequence = sequence;
                }
                ticket_lookup.apply(hdr, index, ticket);"""
        },
    ),
    "late duplicate retakes a slot": (
        ("leak",),
        AGGREGATION,
        {
            "free_slot(ticket.slot);": """
                free_slot(ticket.slot);
                write_ticket(ticket.index, hdr.wiresum.epoch, hdr.wiresum.sequence, 0);"""
        },
    ),
    "one bit for each rack": (
        ("damaged packets", "wrong result"),
        AGGREGATION,
        {"record(job, BYPASSED);": "record(job, BYPASSED); hdr.wiresum.ranks = meta.ranks_below;"},
    ),
    "victim leaves by the preemptor's route": (
        ("misdelivered packets",),
        "p4src/wiresum/p4/source/eviction.p4",
        {
            "EACH_SLOT_FIELD(SWAP_FIELD)": """
                bit<8> target = hdr.wiresum.target;
                EACH_SLOT_FIELD(SWAP_FIELD)
                hdr.wiresum.target = target;"""
        },
    ),
    "fixed float scale": (
        ("wrong result",),
        "hostlib/wiresum/native/codec/lanes.c",
        {"return largest >> 23;": "return largest >> 23 < 140 ? 140 : largest >> 23;"},
    ),
    "exponent wraps at infinity": (
        ("wrong result",),
        "hostlib/wiresum/native/codec/lanes.c",
        {"return largest >> 23;": "return largest >> 23 == 255 ? 0 : largest >> 23;"},
    ),
    "part that found no room is forgotten": (
        ("needless failure",),
        "hostlib/wiresum/native/reduce/stream.c",
        {"if (room) chunk->contribution.payload = NULL;": "chunk->contribution.payload = NULL;"},
    ),
    "leaders add floats out of rank order": (
        ("wrong result",),
        "hostlib/wiresum/native/reduce/payload.c",
        {"(is_extreme && domains->are_in_order)": "domains->are_in_order"},
    ),
    "leader drops its neighbours' exponents": (
        ("wrong result",),
        "hostlib/wiresum/native/reduce/leader.c",
        {"ws_merge_exponents(&header, &sum->packet.header);": ""},
    ),
    "chunk across two parts goes to one keeper": (
        ("wrong result",),
        "hostlib/wiresum/native/reduce/homes.c",
        {"if (addresses[before - 1].domain != domain) return NO_HOME;": "continue;"},
    ),
    "previews need not agree": (
        ("wrong result", "wrong outcome", "needless failure", "hang", "needs a timer"),
        "hostlib/wiresum/native/reduce/previews.c",
        {"tally->agreeing == size && !tally->imbalance": "tally->agreeing"},
    ),
    "low priority wears high down": (
        ("wrong eviction",),
        "p4src/wiresum/p4/source/allocation.p4",
        {"victim_priority < meta.priority": "victim_priority != meta.priority"},
    ),
    "dead job keeps its slots": (
        ("leak",),
        "p4src/wiresum/p4/source/inspection.p4",
        {"free_slot(index);": ""},
    ),
    "messages ignore their tags": (
        ("wrong result", "wrong outcome"),
        "hostlib/wiresum/_calls/movements.py",
        {"    return tag\n": "    return 0\n"},
    ),
    "uneven parts are cut evenly": (
        ("wrong result",),
        "hostlib/wiresum/_calls/reductions.py",
        {"sum(lengths[:rank])": "rank * min(lengths)"},
    ),
    "split ignores keys": (
        ("wrong result",),
        "hostlib/wiresum/_communicator.py",
        {"sorted(members, key=lambda rank: rows[rank][2])": "members"},
    ),
    "shrink trusts the furthest survivor": (
        ("wrong count",),
        "controller/wiresum/controller/core/shrinking.py",
        {"completed = min(": "completed = max("},
    ),
    "what is older than the replay window counts as new": (
        ("intruder accepted",),
        TUNNELS,
        {"if (age >= REPLAY_WINDOW || ": "if (age >= REPLAY_WINDOW) return true;\n    if ("},
    ),
    "tag does not name the receiver": (
        ("intruder accepted",),
        TUNNELS,
        {"(uint64_t)receiver << 32 | length": "length"},
    ),
    "gap is believed before the tag is checked": (
        ("intruder noticed",),
        TUNNELS,
        {
            "    if (!way || first << 16": """
                if (way && counter > way->newest + 1) way->fragments = NULL;
                if (!way || first << 16"""
        },
    ),
    "tunnel keeps an MTU that has shrunk": (
        ("oversize data",),
        "hostlib/wiresum/native/wire/path_mtu.c",
        {"if (has_shrunk) path->mtu = WS_LEAST_MTU;": ""},
    ),
    "server takes its site for the whole job": (
        ("damaged packets", "wrong result"),
        "controller/wiresum/controller/core/tables.py",
        {"ranks=everyone": "ranks=below"},
    ),
}
COMPILE = """
from wiresum.p4 import STANDARD
from wiresum.p4.compile import compile_profile
STANDARD.json_path.write_text(compile_profile(STANDARD)[0])
"""
SEARCH = """
from wiresum.testbed.simulator.campaign import run_seed
for seed in range(3000):
    for problem in run_seed(seed).problems:
        if problem.startswith({signs!r}):
            raise SystemExit(f"caught by seed {{seed}}: {{problem}}")
"""


def planted(bug):
    """The text of the bug's file, with the bug in it."""
    _, file, replacements = BUGS[bug]
    source = (ROOT / file).read_text()
    for right, wrong in replacements.items():
        assert source.count(right) == 1
        source = source.replace(right, wrong)
    return source


@pytest.mark.parametrize("bug", BUGS)
def test_bug_still_fits_the_source(bug):
    assert planted(bug) != (ROOT / BUGS[bug][1]).read_text()


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug, tmp_path):
    signs, file, _ = BUGS[bug]
    is_p4 = file.endswith(".p4")
    if is_p4 and not shutil.which(COMPILER):
        pytest.skip(f"{COMPILER} is not installed")
    environment = copy_sources(tmp_path)
    (tmp_path / file).write_text(planted(bug))
    if file.endswith(".c"):
        environment["CFLAGS"] = "-O0"  # Such a bug shows in a few seeds, so compiling is the cost.

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True).stderr

    if is_p4:
        assert python("-c", COMPILE) == ""
    python(tmp_path / "hatch_build.py", "programs", "simulator")
    report = python("-c", SEARCH.format(signs=signs))
    print(f"{bug}: {report}")
    assert report.startswith("caught by seed")
