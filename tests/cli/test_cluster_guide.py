"""Runs the commands of docs/cluster.md, with a network namespace for each machine."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support.command import DEADLINE
from wiresum.testbed.processes.children import Children

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "cluster.md").read_text()
MANAGEMENT = dict(re.findall(r"^\| `(\w+)` \| [^|]+ \| ([\d.]+) \|", GUIDE, re.MULTILINE))
TOOLS = ("ip", "ethtool", "unshare", "nsenter", "openssl")

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, TOOLS)) or not importlib.util.find_spec("torch"),
    reason=f"needs root, PyTorch, {', '.join(TOOLS)}",
)


def commands(step):
    section = GUIDE.split("\n## ")[step]
    return re.findall(r"```sh\n# On (\w+)\n(.*?)```", section, re.DOTALL)


class Machines:
    def __init__(self, stack, folder):
        self.folder = folder
        self._stack = stack
        self._children = stack.enter_context(Children())
        self.namespaces = {}
        for name in MANAGEMENT:
            (folder / name).mkdir()
            holder = self._start(["unshare", "--net", "sh", "-c", "echo; exec sleep 600"])
            if not holder.stdout.readline().isspace():
                pytest.skip("cannot make a network namespace")
            self.namespaces[name] = holder.pid

    def start(self, name, script):
        env = {key: value for key, value in os.environ.items() if not key.startswith("WIRESUM_")}
        env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
        enter = ["nsenter", "--net", "--target", str(self.namespaces[name])]
        return self._start([*enter, "sh", "-ec", script], env=env, cwd=self.folder / name)

    def run(self, name, script):
        return finish(self.start(name, script))

    def _start(self, command, **options):
        process = self._children.start(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        self._stack.callback(process.stdout.close)
        return process


def finish(process):
    output, _ = process.communicate(timeout=DEADLINE)
    assert process.returncode == 0, output
    return output


@pytest.fixture
def machines(tmp_path):
    """The cables and the management network, which the guide takes for granted."""
    with contextlib.ExitStack() as stack:
        made = Machines(stack, tmp_path)
        made.run("head", "ip link add eth0 type bridge")
        for name, address in MANAGEMENT.items():
            if name != "head":
                peer = f"peer name eth0 netns {made.namespaces[name]}"
                made.run("head", f"ip link add {name} up master eth0 type veth {peer}")
            up = "ip link set lo up; ip link set eth0 up"
            made.run(name, f"{up}; ip address add {address}/24 dev eth0")
        for name, port, mac in re.findall(r'name: (\w+),.* port: (\d),.* mac: "(.*)"', GUIDE):
            peer = f"peer name eth1 address {mac} netns {made.namespaces[name]}"
            made.run("tor", f"ip link add eth{port} type veth {peer}")
        yield made


@pytest.mark.slow
def test_the_guide_leads_to_a_job_that_the_switch_sums(machines):
    head = machines.folder / "head"
    (head / "cluster.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    for command in commands(2) + commands(3):
        machines.run(*command)
    for names, files in re.findall(r"^\| (`[^|]+) \| (`.*token`) \|$", GUIDE, re.MULTILINE):
        for name in re.findall("`(.*?)`", names):
            for file in [*re.findall("`(.*?)`", files), ROOT / "examples" / "allreduce.py"]:
                shutil.copy(head / file, machines.folder / name)

    daemons = [machines.start(*command) for command in commands(4)]
    for daemon in daemons:
        assert " listening on 10.9.0." in daemon.stdout.readline()
    output = "".join(map(finish, [machines.start(*command) for command in commands(5)]))
    assert output.count("1 + ... + 3 = 6") == 3
    assert [int(n) > 0 for n in re.findall(r"(\d+) chunks were summed", output)] == [True] * 3
    (look,) = commands(6)
    assert re.search(r"job-10.8.0.11-29500 +finished +switch +tor", machines.run(*look))

    kept = output.encode() + b"".join(path.read_bytes() for path in head.glob("controller.db*"))
    assert not [path for path in head.glob("*.token") if path.read_bytes().strip() in kept]
