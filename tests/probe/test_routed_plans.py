"""The probe and plans on machines behind a router, under launchers."""

import json
import shlex
import shutil

import pytest

from support.machines import machines, needs_machines, printed
from wiresum.testbed.routed import Machine
from wiresum.testbed.routed.servers import serving

pytestmark = [needs_machines, pytest.mark.slow]

# Links this slow keep their rates on a busy machine.
RATES = {"node1": 20e6, "node2": 5e6, "node3": 20e6}
NODES = list(RATES)
JOB = """
import numpy as np
import wiresum
with wiresum.init(timeout=90) as comm, comm.split(0) as group:
    for each in (comm, group):
        assert (each.allreduce(np.full(50_000, each.rank, np.float32)) == 3).all()
    print(comm.stats().collectives_planned, group.stats().collectives_planned)
"""


@pytest.fixture
def network():
    with machines(*(Machine(name, int(rate)) for name, rate in RATES.items()), "head") as network:
        yield network


def mpirun(network, command):
    """On `head`, where it needs root only for what stands in for ssh."""
    agent = network.directory / "ssh"
    cases = [f'{name}) exec {shlex.join(network.prefix(name))} sh -c "$*";;' for name in NODES]
    agent.write_text("\n".join(["host=$1; shift", "case $host in", *cases, "esac"]))
    options = ["--allow-run-as-root", "--bind-to", "none", "--host", ",".join(NODES)]
    options += ["--mca", "plm_rsh_agent", f"sh {agent}", "--mca", "plm_rsh_no_tree_spawn", "1"]
    options += ["--mca", "orte_leave_session_attached", "1", "--mca", "rtc", "^hwloc"]
    path = f"PATH={network.environment()['PATH']}"
    return network.administer("head", shlex.join(["env", path, "mpirun", *options, *command]))


def check_rates(report):
    assert report["hosts"] == NODES
    for pair in report["pairs"]:
        rate = min(RATES[pair["source"]], RATES[pair["target"]])
        assert pair["rate"]["median"] == pytest.approx(rate, rel=0.2)


def test_a_probe_a_plan_and_a_job_that_follows_it_with_a_named_controller(network):
    links, plan = (network.home("node1") / name for name in ("links.yaml", "plan.json"))
    with serving(network, ["head"]) as servers:
        network.env["WIRESUM_CONTROLLER"] = servers.controller
        probe = ["wiresum", "probe", "--duration", "150ms", "--json", "--output", links]
        report, *others = printed(network.run_ranks(NODES, probe))
        check_rates(json.loads(report))
        assert others == ["", ""]
        planning = ["wiresum", "plan", "allreduce", "--topology", links, "--size", "200kB"]
        printed([network.run("node1", [*planning, "--output", plan])])
        files = {"WIRESUM_LINKS": str(links), "WIRESUM_PLAN": str(plan)}
        outputs = printed(network.run_ranks(NODES, ["python", "-c", JOB], files))
    assert outputs == ["1 0\n"] * 3


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_a_probe_under_mpirun_with_nothing_set_up(network):
    links = network.home("node1") / "links.yaml"
    probe = ["wiresum", "probe", "--duration", "150ms", "--json", "--output", str(links)]
    check_rates(json.loads(mpirun(network, probe)))
    assert links.exists()


def test_a_job_measures_and_its_subgroup_plans_too(network):
    asked = {"WIRESUM_LINKS": "measure", "WIRESUM_ALGORITHM": "plan"}
    assert printed(network.run_ranks(NODES, ["python", "-c", JOB], asked)) == ["1 1\n"] * 3
