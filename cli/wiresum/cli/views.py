"""Drawings of the controller's reports, shared by the inspecting commands and the demo."""

from collections import defaultdict
from collections.abc import Iterable

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from wiresum.cli.output import format_bytes, format_count, plural, table
from wiresum.controller import reports

_SLOT_EVENTS = ("taken", "merged", "bypassed", "completed")


def draw_tree(tree: reports.Tree) -> Tree:
    nodes = {node.switch: node for node in tree.nodes}

    def draw(node: reports.TreeNode) -> Tree:
        role = f"may hold {plural(node.quota, 'slot')}" if node.quota else "only forwards"
        if node.parent is None:
            role = f"root, {role}"
        branch = Tree(Text.assemble((node.switch, "cyan"), (f"  {role}", "dim")), guide_style="dim")
        branch.children.extend(draw(nodes[child]) for child in node.children)
        ranks_on: defaultdict[str | None, list[str]] = defaultdict(list)
        for rank in node.ranks:
            ranks_on[rank.host].append(f"rank {rank.rank}")
        for host, ranks in ranks_on.items():
            branch.add(f"{host}  {', '.join(ranks)}")
        return branch

    return draw(nodes[tree.root])


def draw_pools(pools: Iterable[reports.Pool]) -> Table:
    def row(pool: reports.Pool) -> list[str]:
        held = format_count(pool.held) if pool.ready else "not ready"
        memory = map(format_bytes, (pool.slot_bytes, pool.ticket_bytes))
        return [pool.switch, format_count(pool.slots), held, *memory]

    return table(["switch"], ["slots", "held", "slot memory", "ticket memory"], map(row, pools))


def draw_usage(usages: Iterable[reports.Usage]) -> Table:
    def row(usage: reports.Usage) -> list[str]:
        events = (usage.counters[event] for event in _SLOT_EVENTS)
        figures = (usage.priority, usage.quota, usage.held, *events)
        return [usage.switch, usage.job, *map(format_count, figures)]

    return table(["switch", "job"], ["priority", "quota", "held", *_SLOT_EVENTS], map(row, usages))
