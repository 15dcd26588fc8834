"""`wiresum doctor` under a launcher, on machines behind a kernel router."""

import json
import os
import random
import re
import shutil
import subprocess
import sysconfig

import pytest

from support.guides import LOCAL_MPI, run_script
from support.machines import machines, needs_machines
from wiresum.common import launchers
from wiresum.testbed.checkup import sizes
from wiresum.testbed.checkup.diagnosis import diagnose
from wiresum.testbed.checkup.facts import Path, Rank
from wiresum.testbed.routed import Machine, Trunk

DOCTOR = ["python", "-m", "wiresum.cli", "doctor"]
THREE = ["node1", "node2", "node3"]
SCRIPTS = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def examine(network, nodes=THREE, env=None, own_env=None, *, status):
    """The report, which rank 0 alone prints. `own_env` is for the last rank."""
    variables = [each | (env or {}) for each in network.rank_variables(nodes)]
    variables[-1] |= own_env or {}
    command = [*DOCTOR, "--json"]
    results = network.run_together([(n, command, v) for n, v in zip(nodes, variables, strict=True)])
    assert [each.returncode for each in results] == [status] * len(nodes), results
    assert not any(each.stdout for each in results[1:])
    assert "wiresum://" not in "".join(each.stdout + each.stderr for each in results)
    report = json.loads(results[0].stdout)
    assert report["ok"] == (status == 0)
    return report


def faults(report, name):
    checks = [check for check in report["checks"] if check["name"] == name and not check["ok"]]
    return [(*check["machines"], check["detail"]) for check in checks]


@needs_machines
@pytest.mark.slow
@pytest.mark.parametrize("ipv6", [False, True])
def test_a_sound_network_passes_with_its_mtu_and_small_buffers_named(ipv6):
    with machines("node1", "node2", ipv6=ipv6) as network:
        report = examine(network, ["node1", "node2", "node2"], status=0)
        assert network.fragments() == 0
    assert [(each["name"], each["ranks"]) for each in report["machines"]] == [
        ("node1", [0]),
        ("node2", [1, 2]),
    ]
    assert [(path["arrives"], path["mtu"]) for path in report["paths"]] == [(True, 1460)] * 4
    (buffers,) = [check for check in report["checks"] if not check["ok"]]
    assert buffers["machines"] == ["node1", "node2"]
    assert "212,992 bytes" in buffers["detail"]


@needs_machines
@pytest.mark.slow
def test_blocked_udp_is_named_with_its_direction_and_port():
    with machines(*THREE) as network:
        network.firewall("node2", "input", "meta l4proto udp drop")
        network.firewall(
            "node3", "output", f"ip daddr {network.address('node1')} udp dport 1-65535 drop"
        )
        report = examine(network, env={"WIRESUM_PORTS": "40000"}, status=1)
        node1, node2 = (f"{name} ({network.address(name)}:40000)" for name in THREE[:2])
    outgoing, incoming = faults(report, "UDP between machines")
    assert outgoing[0] == "node3"
    assert outgoing[1].startswith(f"UDP is blocked out of node3, to {node1}: EPERM")
    assert incoming == ("node2", f"UDP is blocked from node1, node3 to {node2}")


@needs_machines
@pytest.mark.slow
def test_a_small_mtu_is_found_to_the_byte_without_icmp():
    far = Machine("far", site=1)
    with machines(*THREE, far, trunk=Trunk(mtu=1333), icmp=False) as network:
        network.administer("node2", "ip link set eth0 mtu 1400")
        report = examine(network, [*THREE, "far"], status=0)
        assert faults(report, "MTU") == [
            ("far", "the path between far and node1, node2, node3 has a small MTU, 1,333"),
            ("node2", "the interface of node2 has a small MTU, 1,400"),
        ]
        network.set_trunk_mtu(1100)
        report = examine(network, ["node1", "far"], status=1)
        assert "1,100" in faults(report, "MTU")[0][-1]


@needs_machines
@pytest.mark.slow
def test_another_version_and_a_closed_tcp_port_are_named():
    with machines(*THREE) as network:
        other = network.home("node3") / "wiresum-9.9.dist-info"
        other.mkdir()
        (other / "METADATA").write_text("Metadata-Version: 2.1\nName: wiresum\nVersion: 9.9\n")
        path = f"{other.parent}:{network.environment().get('PYTHONPATH', '')}"
        report = examine(network, own_env={"PYTHONPATH": path}, status=1)
        ((machine, detail),) = faults(report, "versions")
        assert machine == "node3"
        assert re.search(r"wiresum 9\.9, protocol \d+ on node3", detail)

        rule = f"ip saddr {network.address('node3')} tcp dport 40000-40009 reject with tcp reset"
        network.firewall("node1", "input", rule)
        report = examine(network, env={"WIRESUM_PORTS": "40000-40009"}, status=1)
        ((machine, detail),) = faults(report, "joining")
        assert machine == "node3"
        assert "cannot reach the controller that rank 0 started" in detail
        assert [path["arrives"] for path in report["paths"]] == [True, True]


@needs_machines
@pytest.mark.slow
def test_paths_to_servers_are_tried_even_while_those_between_workers_are_blocked():
    with machines("node1", "node2", "spare") as network:
        command = ["python", "-m", "wiresum.cli", "serve", "--listen", "spare:9560", "--json"]
        with network.start("spare", command, stdout=subprocess.PIPE).stdout as output:
            env = {"WIRESUM_CONTROLLER": json.loads(output.readline())["controller"]}
        report = examine(network, THREE[:2], env, status=0)
        served = [path for path in report["paths"] if path["target"] == "server spare"]
        assert [(path["source"], path["mtu"]) for path in served] == [
            ("node1", 1460),
            ("node2", 1460),
        ]

        rule = f"ip saddr {network.address('node2')} meta l4proto udp drop"
        network.firewall("router0", "forward", rule)
        report = examine(network, THREE[:2], env, status=1)
        ((machine, detail),) = faults(report, "UDP to servers")
        assert machine == "node2"
        assert detail.startswith(
            f"UDP is blocked from node2 to server spare ({served[0]['address']})"
        )
        assert len(faults(report, "UDP between machines")) == 1

        report = examine(network, THREE[:2], env, {"WIRESUM_CONTROLLER": ""}, status=1)
        assert "unset or invalid on node2" in faults(report, "joining")[0][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "joining"),
    [
        ("mpirun -n 2", "a controller on rank 0"),
        ("torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python", "rank 0"),
        ("wiresum run -n 2 --", "packets of full size cross its fabric"),
    ],
)
def test_one_report_under_each_launcher(launcher, joining):
    if not shutil.which(launcher.split()[0], path=SCRIPTS):
        pytest.skip(f"needs {launcher.split()[0]}")
    output = run_script(f"{launcher} wiresum doctor", LOCAL_MPI)
    assert output.count("2 ranks on 1 machine") == 1
    assert re.search(f"joining: every rank reaches .*{joining}", output)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "0", "WORLD_SIZE": "1"}, False),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, False),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"}, True),
    ],
)
def test_one_rank_or_a_batch_script_checks_only_its_machine(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert launchers.has_other_ranks() == expected


def test_the_search_finds_each_mtu_though_probes_are_lost(monkeypatch):
    monkeypatch.setattr(sizes.time, "sleep", lambda _: None)
    passed, draw = dict.fromkeys([0, 577, 1279, 1459, 8999, 9000], 0), random.Random(1)

    def probe(mtu, size):
        if size <= mtu and draw.random() > 0.3:
            passed[mtu] = max(passed[mtu], size)

    sizes.search(dict.fromkeys(passed, 9000), probe, passed.get)
    assert list(passed.values()) == list(passed)


def test_a_silent_sender_is_blamed_and_machines_of_one_name_are_told_apart():
    ranks = [Rank(rank, "box", f"network {rank}", "1", 4 << 20, "") for rank in range(3)]
    paths = [
        Path(a, b, f"10.0.0.{b}:7", 1500, arrives=a != 1)
        for a in range(3)
        for b in range(3)
        if a != b
    ]
    report = diagnose(ranks, paths, checked_fabric=False)
    (fault,) = [check for check in report.checks if not check.ok]
    assert (report.ok, fault.machines) == (False, ("box (rank 1)",))
