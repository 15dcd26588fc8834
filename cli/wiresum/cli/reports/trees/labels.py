"""The words that every drawing uses."""

from collections import defaultdict

from wiresum.cli.output import plural
from wiresum.common.failures import name_ranks
from wiresum.controller import reports


def split(report: reports.Tree) -> list[dict[str, reports.TreeNode]]:
    """Each tree's nodes by switch, the root first."""
    trees: list[dict[str, reports.TreeNode]] = [{} for _ in report.shares]
    for node in report.nodes:
        trees[node.tree][node.switch] = node
    return trees


def caption(report: reports.Tree, number: int) -> str:
    """Empty for a job's only tree."""
    if len(report.shares) == 1:
        return ""
    return f"tree {number + 1} of {len(report.shares)}: {report.shares[number]:.0%} of the chunks"


def role(node: reports.TreeNode) -> str:
    text = f"may hold {plural(node.quota, 'slot')}" if node.quota else "only forwards"
    return text if node.parent else f"root, {text}"


def hosts(node: reports.TreeNode) -> dict[str, str]:
    """The hosts on a switch, each with its ranks in words."""
    ranks_on: defaultdict[str, list[int]] = defaultdict(list)
    for rank in node.ranks:
        ranks_on[rank.host or ""].append(rank.rank)
    return {host: name_ranks(ranks) for host, ranks in ranks_on.items()}
