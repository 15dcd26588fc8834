"""Trees and their traffic as text, for a terminal."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType, group
from rich.text import Text
from rich.tree import Tree

from wiresum.cli.output import heading, table
from wiresum.cli.reports.trees import labels
from wiresum.controller import reports


@group()
def draw_trees(report: reports.Tree) -> Iterator[RenderableType]:
    for number, nodes in enumerate(labels.split(report)):
        if caption := labels.caption(report, number):
            yield Text(caption, "dim")
        yield _branch(nodes, next(iter(nodes.values())))


def _branch(nodes: Mapping[str, reports.TreeNode], node: reports.TreeNode) -> Tree:
    label = Text.assemble((node.switch, "cyan"), (f"  {labels.role(node)}", "dim"))
    branch = Tree(label, guide_style="dim")
    branch.children.extend(_branch(nodes, nodes[child]) for child in node.children)
    for host, ranks in labels.hosts(node).items():
        branch.add(f"{host}  {ranks}")
    return branch


def draw_traffic(report: reports.Tree) -> RenderableType:
    if any(link.tensors_from_a is None for link in report.links):
        return "No switch has room to sum this job, so it would run on the hosts."
    ways = [(link.tensors_from_a or 0, link.tensors_from_b or 0) for link in report.links]
    ours, theirs = list(map(max, ways)), [link.server_tensors for link in report.links]
    figures = [
        *zip((f"{link.a} - {link.b}" for link in report.links), ours, theirs, strict=True),
        ("busiest link", max(ours), max(theirs)),
        ("all links, both ways", sum(map(sum, ways)), 2 * sum(theirs)),
    ]
    rows = [
        [name, f"{round(we, 2):g}", f"{round(they, 2):g}", f"{1 - we / they:.0%}" if they else "-"]
        for name, we, they in figures
    ]
    return Group(
        heading("Traffic", "of one allreduce (computed, in tensors, the busier direction)"),
        table(["link"], ["wiresum", f"server on {report.server_host}", "saved"], rows),
    )
