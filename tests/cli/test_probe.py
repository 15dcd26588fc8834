import json
import sys
from pathlib import Path

import pytest

from support.testbeds import needs_mininet
from wiresum.controller.topology import load_topology
from wiresum.planner.files import load_graph

TWO_SITES = Path(__file__).parents[2] / "examples/topologies/two-sites.yaml"
# Links this slow keep their rates on a busy machine.
SLOW_SITES = """
switches: [left, right]
hosts:
  - {name: a, switch: left}
  - {name: b, switch: right}
  - {name: c, switch: left}
  - {name: d, switch: right}
links: [{a: left, b: right, rate: 2mbit, delay: 4ms}]
"""


def sides(report):
    return sorted(link["senders"] for link in report["shared"])


@pytest.mark.slow
def test_a_shared_uplink_is_found_and_planned_for(wiresum):
    (wiresum.folder / "true.yaml").write_text(SLOW_SITES)
    fabric = ("--topology", "true.yaml", "--rate", "8mbit")
    report = wiresum.json("probe", *fabric, "--duration", "100ms", "--plot", "matrix.svg")
    assert (report["switch"], report["complete"]) == ("embedded", True)
    assert sides(report) == [["a", "c"], ["b", "d"]]
    across = [p for p in report["pairs"] if (p["source"] in "ac") != (p["target"] in "ac")]
    assert [p["rate"]["median"] for p in across] == pytest.approx([2e6] * 8, rel=0.25)
    assert min(p["latency"]["low"] for p in across) >= 0.004
    assert "Latency (ms)" in (wiresum.folder / "matrix.svg").read_text()
    graph = load_graph(str(wiresum.folder / "probed.yaml"))
    rates = {(edge.source, edge.target): edge.rate for edge in graph.edges}
    assert rates["s1", "s2"] == pytest.approx(2e6 * 1408 / 1514, rel=0.2)
    assert graph.hosts == ("a", "b", "c", "d")


def test_under_a_launcher_each_process_is_a_worker(wiresum):
    probe = (sys.executable, "-m", "wiresum.cli", "probe", "--traffic", "2MB", "-o", "out.json")
    text = wiresum.output("run", "-n", "2", "--hosts", "h4,h2", "--rate", "20mbit", "--", *probe)
    assert "[rank 0] Probed 2 hosts" in text
    assert "[rank 1]" not in text
    assert json.loads((wiresum.folder / "out.json").read_text())["hosts"] == ["h4", "h2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--hosts", "h1,h1"), "h1 has several"),
        (("--topology", "star:1"), "two or more workers"),
        (("--traffic", "1MB"), "give 12MB or more"),
        (("--duration", "0"), "from 20ms to 10s"),
    ],
)
def test_bad_input_is_refused(in_process, arguments, cause):
    assert cause in in_process.refusal("probe", *arguments)


@pytest.mark.slow
@needs_mininet
def test_two_sites_under_mininet(wiresum):
    report = wiresum.json("probe", "--topology", TWO_SITES, "--fabric", "mininet")
    hosts = load_topology(TWO_SITES).host_by_name
    for pair in report["pairs"]:
        a, b = hosts[pair["source"]], hosts[pair["target"]]
        rate = min(a.rate, b.rate) if a.switch == b.switch else 10e6
        assert pair["rate"]["median"] == pytest.approx(rate, rel=0.1)
    assert sides(report) == [["h1", "h2", "h3", "h4"], ["h5", "h6", "h7", "h8"]]
