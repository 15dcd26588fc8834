"""Malformed frames through the core and generated code, under ASan and UBSan."""

import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path
from sysconfig import get_path

import pytest

from support.bench import AT_ONCE, ROOT, Job, number
from support.c_programs import asan_runtime
from support.packets import SERVICE_IP
from support.sanitized_switch import switch_sources
from support.unrelated_programs import FIREWALL, GROUP, SKETCH
from wiresum.p4 import CPU_PORT, STANDARD
from wiresum.softswitch.entries import Action, Entry
from wiresum.softswitch.program import Program
from wiresum.softswitch.translate import Model, build_library

FLAGS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
REPLAY = Path(__file__).parents[1] / "support/sanitized_core.py"


@pytest.fixture(scope="module")
def runtime():
    return asan_runtime()


@pytest.fixture(scope="module")
def folder(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    command = ["cc", *FLAGS, "-shared", "-fPIC", "-I", get_path("include"), *switch_sources()]
    subprocess.run([*command, "-lm", "-o", folder / "core.so"], check=True)
    return folder


def unrelated(case):
    return case.document(), [], case.entries, [(1, GROUP)], list(case.frames())


def aggregation():
    """Three jobs that evict one another, one of them with tickets beyond the registers."""
    rng = random.Random(0)
    jobs = [Job(1), Job(2, ports=(1, 2), parents=(ROOT,)), Job(1023, window=1 << 20)]
    settings = {"service_ip": number(SERVICE_IP), "slots": 2, "stale_after": AT_ONCE}
    entries = [
        (table, Entry(match, Action(action, arguments)))
        for job in jobs
        for table, match, action, arguments in job.entries()
    ]
    frames = [
        (job.ports[rank], bytes(job.packet(job.chunk(rank, sequence))))
        for sequence in range(0, 90, 3)
        for rank in range(2)
        for job in jobs
    ]
    frames += [(CPU_PORT, bytes([operation % 6]) + rng.randbytes(20)) for operation in range(60)]
    groups = [group for job in jobs for group in job.groups()]
    document = json.loads(STANDARD.json_path.read_text())
    return document, [("settings", Action("configure", settings))], entries, groups, frames


def damaged(frames):
    rng = random.Random(1)
    port, longest = max(frames, key=lambda arrival: len(arrival[1]))
    yield from ((port, longest[:length]) for length in range(len(longest)))
    yield from ((port, longest.ljust(length, b"\xff")) for length in (65535, 65536))
    for port, frame in frames * 10:
        changed = bytearray(frame)
        for _ in range(rng.randint(1, 3)):
            changed[rng.randrange(min(len(frame), 120))] = rng.choice([0, 255, rng.randrange(256)])
        length = rng.choice([len(frame), rng.randrange(len(frame))])
        yield rng.choice([port, port, rng.randrange(512)]), bytes(changed[:length])


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(aggregation, id="aggregation"),
        pytest.param(lambda: unrelated(FIREWALL), id="firewall", marks=pytest.mark.slow),
        pytest.param(lambda: unrelated(SKETCH), id="sketch", marks=pytest.mark.slow),
    ],
)
def test_malformed_frames_touch_only_their_own_memory(scenario, runtime, folder, monkeypatch):
    document, defaults, entries, groups, frames = scenario()
    program = Program(Model(document), folder / "program.so")
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setenv("CFLAGS", " ".join(FLAGS))
    build_library(program.model, program.library)
    # Python itself does not free everything at exit.
    sanitized = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    replay = subprocess.run(
        [sys.executable, "-P", REPLAY, folder],
        input=pickle.dumps((program, defaults, entries, groups, [*frames, *damaged(frames)])),
        env=os.environ | sanitized,
        capture_output=True,
    )
    assert replay.returncode == 0, replay.stderr.decode()
    assert int(replay.stdout) > len(frames)
