"""Trees in Graphviz's DOT. Arrows point the way that sums travel."""

from wiresum.cli.reports.trees import labels
from wiresum.controller import reports


def draw_dot(report: reports.Tree) -> str:
    lines = [f"digraph {_quote(report.job or 'dry run')} {{", "  rankdir=BT;"]
    for number, nodes in enumerate(labels.split(report)):
        lines.append(f"  subgraph cluster_{number} {{")
        lines.append(f"    label={_quote(labels.caption(report, number))};")
        for switch, node in nodes.items():
            name, style = _quote(f"{number} {switch}"), "solid" if node.quota else "dashed"
            label = _quote(switch, labels.role(node))
            lines.append(f"    {name} [shape=box, style={style}, label={label}];")
            if node.parent:
                lines.append(f"    {name} -> {_quote(f'{number} {node.parent}')};")
            for host, ranks in labels.hosts(node).items():
                leaf = _quote(f"{number} {host}")
                lines += [f"    {leaf} [label={_quote(host, ranks)}];", f"    {leaf} -> {name};"]
        lines.append("  }")
    return "\n".join([*lines, "}"])


def _quote(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'
