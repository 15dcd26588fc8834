"""Coverage-guided fuzzing under sanitizers: `python tests/fuzz/run.py [--seconds S] [TARGET...]`.

It needs clang with libFuzzer, and atheris. Corpora and failing inputs stay in build/fuzz.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from switch_fixture import fixture

from wiresum import p4
from wiresum.controller.topology import load_topology, write_topology
from wiresum.softswitch.translate import Model, translate

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
ENGINE = ROOT / "hostlib/wiresum/native"
SWITCH = ROOT / "switch/wiresum/softswitch/native"
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
HAND_WRITTEN_TOPOLOGY = """\
\ufeffversion: 1\r
mtu: 9000\r
service_ip: 10.0.0.254
service_mac: 02-00-00-00-00-FE
switches:
  - {name: a, memory: 10MB, address: "127.0.0.1:9559", device_id: 2}
  - &b {name: 010, slots: 4, aggregate: no}
hosts:
  - name: h  # a comment
    switch: a
    ip: 10.0.0.1
    mac: 12:34:56:11:22:33
    rate: 100 Mbps
    delay: 5us
links: [{a: a, b: 010, a_port: 7, rate: 1gbit, delay: 1.5ms}]
"""


def compile_harness(folder, *arguments):
    command = ["clang", "-std=gnu11", "-g", "-O1", *SANITIZERS, *arguments, "-lm"]
    subprocess.run([*command, "-o", folder / "harness"], check=True)
    return [folder / "harness"]


def engine(folder):
    sources = [path for path in ENGINE.glob("*/*.c") if path.parent.name not in ("io", "python")]
    return compile_harness(folder, "-I", ENGINE, HERE / "engine.c", *sources), {}


def switch(folder):
    (folder / "fixture.h").write_text(fixture())
    program = folder / "program.c"
    program.write_text(translate(Model(json.loads(p4.STANDARD.json_path.read_bytes()))))
    sources = [SWITCH / name for name in ("datapath.c", "table.c", "edge.c")]
    sources += [HERE / "switch.c", ENGINE / "wire/packet.c", ENGINE / "wire/check.c", program]
    return compile_harness(folder, "-I", folder, "-I", SWITCH, "-I", ENGINE, *sources), {}


def gateway(folder):
    parts = ("tunnels", "fragments", "path_mtu", "siphash", "packet", "check")
    sources = [HERE / "gateway.c", SWITCH / "gateway.c", SWITCH / "edge.c"]
    sources += [ENGINE / f"wire/{part}.c" for part in parts]
    return compile_harness(folder, "-I", SWITCH, "-I", ENGINE, *sources), {}


def topology(folder):
    for name in ("example.yaml", "example.json"):
        write_topology(load_topology("leafspine:1,2,1"), folder / "corpus" / name)
    (folder / "corpus/by-hand.yaml").write_text(HAND_WRITTEN_TOPOLOGY)
    runtime = Path(importlib.util.find_spec("atheris").origin).parent.parent / "asan_with_fuzzer.so"
    # Python itself does not free everything at exit.
    environment = {"LD_PRELOAD": str(runtime), "ASAN_OPTIONS": "detect_leaks=0"}
    return [sys.executable, "-P", HERE / "topology.py"], environment


TARGETS = {"engine": engine, "switch": switch, "gateway": gateway, "topology": topology}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(name, seconds):
    """libFuzzer's own limit is wall time, which a busy machine would cut short."""
    folder = ROOT / "build/fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command, environment = TARGETS[name](folder)
    options = ["-max_len=2048", "-len_control=20", "-timeout=300", "-print_final_stats=1", "corpus"]
    with subprocess.Popen([*command, *options], cwd=folder, env=os.environ | environment) as fuzzer:
        while fuzzer.poll() is None:
            if cpu_seconds(fuzzer) >= seconds:
                fuzzer.send_signal(signal.SIGUSR1)
            time.sleep(1)
    print(f"{name}: {'FAILED' if fuzzer.returncode else f'stood {seconds} s of CPU time'}")
    return fuzzer.returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="|".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time for each target")
    arguments = parser.parse_args()
    if not TARGETS.keys() >= set(arguments.targets):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    passed = [fuzz(name, arguments.seconds) for name in arguments.targets or TARGETS]
    sys.exit(not all(passed))
