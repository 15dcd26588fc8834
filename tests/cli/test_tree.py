"""`wiresum tree --dry-run` with no fabric running, and the drawings."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from wiresum.cli.reports.trees.dot import draw_dot
from wiresum.cli.reports.trees.svg import draw_svg
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.preview import preview
from wiresum.controller.topology import load_topology

DRY_RUN = ("tree", "--dry-run", "--topology", "leafspine:2,2,2")


def test_a_dry_run_shows_the_tree_and_what_it_saves(in_process):
    lines = [" ".join(line.split()) for line in in_process.output(*DRY_RUN, "-n", 4).splitlines()]
    assert lines[1].startswith("spine1 root")
    assert lines[-2:] == ["busiest link 1 3 67%", "all links, both ways 12 20 40%"]


def test_a_dry_run_says_when_the_hosts_would_sum(in_process):
    assert "would run on the hosts" in in_process.output(*DRY_RUN, "--hosts", "h1,h3", "--slots", 0)


def test_drawings_hold_every_tree_and_any_name():
    topology = load_topology("leafspine:2,2,2")
    topology = replace(topology, links=tuple(replace(k, rate=10**6) for k in topology.links))
    report = replace(preview(ControlPlane(topology, wall_clock=0), 4), job='<a "b" \\')
    picture = ElementTree.fromstring(draw_svg(report))
    texts = [text.text for text in picture.findall("{*}text")]
    assert """job <a "b" \\, tree 2 of 2: 50% of the chunks""" in texts
    assert [texts.count(name) for name in ("spine1", "spine2", "leaf1", "h4")] == [1, 1, 2, 2]
    graph = draw_dot(report)
    assert graph.startswith(r'digraph "<a \"b\" \\" {')
    assert graph.count("->") == 12
    assert '"1 leaf2" -> "1 spine2";' in graph


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tree"], "either a job's name or --dry-run"),
        (DRY_RUN, "give -n or --hosts"),
        (["tree", "job", "-n", 2], "are for --dry-run"),
        (["tree", "--dry-run", "-n", 2, "--slots", 1], "add --topology"),
        ([*DRY_RUN, "-n", 2, "--json", "--format", "svg"], "not both"),
    ],
)
def test_bad_usage(in_process, arguments, cause):
    assert cause in in_process.refusal(*arguments)
