"""Runs docs/cluster.md and its kin, with a network namespace for each machine."""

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
from support.switches import needs_bmv2
from wiresum import p4
from wiresum.testbed.processes.children import Children

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "cluster.md").read_text()
MANAGEMENT = dict(re.findall(r"^\| `(\w+)` \| [^|]+ \| ([\d.]+) \|", GUIDE, re.MULTILINE))
TOOLS = ("ip", "ethtool", "hostname", "unshare", "nsenter")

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
            holder = self._start(
                ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name}; echo; exec sleep 600"]
            )
            if not holder.stdout.readline().isspace():
                pytest.skip("cannot make a network namespace")
            self.namespaces[name] = holder.pid

    def start(self, name, script):
        env = {key: value for key, value in os.environ.items() if not key.startswith("WIRESUM_")}
        env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
        env["HOME"] = str(self.folder / name)
        env.pop("XDG_STATE_HOME", None)
        enter = ["nsenter", "--net", "--uts", "--target", str(self.namespaces[name])]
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
        for port, name in re.findall(r"`(eth\d)` to (\w+)", GUIDE):
            made.run("tor", f"ip link add {port} type veth peer eth1 netns {made.namespaces[name]}")
        yield made


def workers_line(controller):
    assert " listening on 10.9.0.1:9560" in controller.stdout.readline()
    return next(line.strip() for line in controller.stdout if "export " in line)


@pytest.mark.slow
def test_the_guide_leads_to_a_job_that_the_switch_sums(machines):
    head = machines.folder / "head"
    state = head / ".local/state/wiresum"
    (head / "cluster.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    export = workers_line(machines.start(*commands(1)[0]))
    for file in (head / "cluster.yaml", state / "operator-9560"):
        shutil.copy(file, machines.folder / "tor")
    assert " listening on 10.9.0.2" in machines.start(*commands(2)[0]).stdout.readline()
    for name, script in commands(3):
        machines.run(name, script)
        shutil.copy(ROOT / "examples" / "allreduce.py", machines.folder / name)

    workers = [machines.start(name, re.sub("export .*", export, s)) for name, s in commands(4)]
    output = "".join(map(finish, workers))
    assert output.count("1 + ... + 3 = 6") == 3
    assert [int(n) > 0 for n in re.findall(r"(\d+) chunks were summed", output)] == [True] * 3
    look = machines.run(*commands(5)[0])
    assert re.search(r"job-10.9.0.11-29500 +finished +switch +tor", look)
    assert re.search(r"host node2 \(10.8.0.12, \S+, port 2 of tor\)", " ".join(look.split()))

    kept = (output + look).encode() + (state / "cluster.db").read_bytes()
    for value in (export, (state / "operator-9560").read_text()):
        assert re.search("://(.*)@", value)[1][:24].encode() not in kept


TWO_SWITCHES = """
learn: true
service_ip: 10.8.0.250
switches:
  - {name: left, address: "10.9.0.2:9559", kind: KIND}
  - {name: right, address: "10.9.0.2:9558", kind: KIND}
links: [{a: left, a_port: 9, b: right, b_port: 9}]
"""
SUM = """
import numpy, wiresum
with wiresum.init(rank=RANK, size=2, job="pair", controller="10.9.0.1:9560", timeout=60) as comm:
    assert (comm.allreduce(numpy.ones(9000, numpy.int32)) == 2).all()
    assert comm.stats()["chunks_in_switch"]
"""


def switch_command(kind, name, port, interfaces):
    if kind == "embedded":
        ports = " ".join(f"--port {number}={each}" for number, each in interfaces.items())
        return f"exec wiresum switch {name} --topology cluster.yaml --insecure {ports}"
    ports = " ".join(f"-i {number}@{each}" for number, each in interfaces.items())
    server = f"--grpc-server-addr 10.9.0.2:{port} --cpu-port {p4.CPU_PORT}"
    return f"exec simple_switch_grpc --no-p4 --device-id 1 {ports} -- {server} >{name}.log 2>&1"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["embedded", pytest.param("bmv2", marks=needs_bmv2)])
def test_hosts_are_found_on_any_switch_and_port_and_again_once_recabled(machines, kind):
    def start_switches(left, right):
        return [
            machines.start("tor", switch_command(kind, "left", 9559, {9: "up1", 3: left})),
            machines.start("tor", switch_command(kind, "right", 9558, {9: "up2", 300: right})),
        ]

    def start_rank(rank):
        return machines.start(f"node{rank + 1}", f"python -c '{SUM.replace('RANK', str(rank))}'")

    def failure_of_rank():
        return start_rank(0).communicate(timeout=DEADLINE)[0]

    def places():
        events = machines.run("head", "WIRESUM_CONTROLLER=10.9.0.1:9560 wiresum events --json")
        return set(re.findall(r"host (\w+) \([^)]*port (\d+) of (\w+)\) was learned", events))

    for name in ("head", "tor"):
        (machines.folder / name / "cluster.yaml").write_text(TWO_SWITCHES.replace("KIND", kind))
    machines.run("tor", "ip link add up1 type veth peer up2")
    machines.run("tor", "for each in eth1 eth2 up1 up2; do ip link set $each up; done")
    listen = "--listen 10.9.0.1:9560 --insecure"
    controller = machines.start("head", f"wiresum controller --topology cluster.yaml {listen}")
    assert " listening on " in controller.stdout.readline()
    switches = start_switches("eth1", "eth2")
    assert "node1 has no route to the fabric at 10.8.0.250" in failure_of_rank()
    machines.run("node1", "ip route add default via 10.9.0.1")
    assert "no switch reaches node1 at 10.9.0.11" in failure_of_rank()

    for command in commands(3):
        machines.run(*command)
    list(map(finish, [start_rank(0), start_rank(1)]))
    assert (before := places()) == {("node1", "3", "left"), ("node2", "300", "right")}

    for switch in switches:
        switch.kill()
        switch.wait()
    start_switches("eth2", "eth1")
    list(map(finish, [start_rank(0), start_rank(1)]))
    assert places() - before == {("node2", "3", "left"), ("node1", "300", "right")}
