"""Coverage-guided fuzzing: `python tests/fuzz/run.py [--seconds S] [TARGET...]`.

The C targets need clang with libFuzzer, and those of `parsers` need atheris. Corpora and failing
inputs stay in build/fuzz.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from parsers import PARSERS
from switch_fixture import fixture

from wiresum import p4
from wiresum.softswitch.translate import Model, translate

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
ENGINE = ROOT / "hostlib/wiresum/native"
SWITCH = ROOT / "switch/wiresum/softswitch/native"
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]


def compile_harness(folder, *arguments):
    command = ["clang", "-std=gnu11", "-g", "-O1", *SANITIZERS, *arguments, "-lm"]
    subprocess.run([*command, "-o", folder / "harness"], check=True)
    return [folder / "harness"]


def engine(folder):
    sources = [path for path in ENGINE.glob("*/*.c") if path.parent.name not in ("io", "python")]
    return compile_harness(folder, "-I", ENGINE, HERE / "engine.c", *sources)


def switch(folder):
    (folder / "fixture.h").write_text(fixture())
    program = folder / "program.c"
    program.write_text(translate(Model(json.loads(p4.STANDARD.json_path.read_bytes()))))
    sources = [SWITCH / name for name in ("datapath.c", "table.c", "edge.c")]
    sources += [HERE / "switch.c", ENGINE / "wire/packet.c", ENGINE / "wire/check.c", program]
    return compile_harness(folder, "-I", folder, "-I", SWITCH, "-I", ENGINE, *sources)


def gateway(folder):
    parts = ("tunnels", "fragments", "path_mtu", "siphash", "packet", "check")
    sources = [HERE / "gateway.c", SWITCH / "gateway.c", SWITCH / "edge.c"]
    sources += [ENGINE / f"wire/{part}.c" for part in parts]
    return compile_harness(folder, "-I", SWITCH, "-I", ENGINE, *sources)


def python(folder):
    return [sys.executable, HERE / "harness.py", folder.name]


# Each target, what builds it, and its seconds of CPU time.
TARGETS = {build.__name__: (build, 600) for build in (engine, switch, gateway)}
TARGETS |= {parser.__name__: (python, 60) for parser in PARSERS}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def is_fuzzing(process):
    """Python takes seconds to reach libFuzzer, which then catches the signal to stop."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> signal.SIGUSR1 - 1 & 1


def fuzz(name, seconds):
    """libFuzzer's own limit is wall time, which a busy machine would cut short."""
    folder = ROOT / "build/fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    build, usual_seconds = TARGETS[name]
    command, seconds = build(folder), seconds or usual_seconds
    options = ["-max_len=2048", "-len_control=20", "-timeout=300", "-print_final_stats=1", "corpus"]
    with subprocess.Popen([*command, *options], cwd=folder) as fuzzer:
        started = 0.0
        while fuzzer.poll() is None:
            if not is_fuzzing(fuzzer):
                started = cpu_seconds(fuzzer)
            elif cpu_seconds(fuzzer) - started >= seconds:
                fuzzer.send_signal(signal.SIGUSR1)
            time.sleep(0.1)
    print(f"{name}: {'FAILED' if fuzzer.returncode else f'stood {seconds} s of CPU time'}")
    return fuzzer.returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, help="of CPU time for each target")
    arguments = parser.parse_args()
    if not TARGETS.keys() >= set(arguments.targets):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    passed = [fuzz(name, arguments.seconds) for name in arguments.targets or TARGETS]
    sys.exit(not all(passed))
