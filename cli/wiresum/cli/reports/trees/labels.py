"""The words that every drawing uses."""

from collections import defaultdict

from wiresum.cli.output import plural
from wiresum.common.failures import name_ranks
from wiresum.common.wording import some_of
from wiresum.controller import reports

_SITE = "site"
_SERVERS_NAMED = 4


def split(report: reports.Tree) -> list[dict[str, reports.TreeNode]]:
    """Each tree's nodes by switch, the root first. A site is drawn as a tree of one node."""
    if report.sites:
        return [{node.switch: node} for node in (_node_of(report, site) for site in report.sites)]
    trees: list[dict[str, reports.TreeNode]] = [{} for _ in report.shares]
    for node in report.nodes:
        trees[node.tree][node.switch] = node
    return trees


def _node_of(report: reports.Tree, site: reports.Site) -> reports.TreeNode:
    name = some_of(site.servers, _SERVERS_NAMED) or "no server"
    quota = sum(node.quota for node in report.nodes if node.switch in site.servers)
    return reports.TreeNode(name, _SITE, None, (), site.ranks, quota, 0)


def caption(report: reports.Tree, number: int) -> str:
    """Empty for a job's only tree."""
    if len(report.sites or report.shares) == 1:
        return ""
    if report.sites:
        return f"site {number + 1} of {len(report.sites)}"
    return f"tree {number + 1} of {len(report.shares)}: {report.shares[number]:.0%} of the chunks"


def role(node: reports.TreeNode) -> str:
    without_slots = "the workers sum" if node.kind == _SITE else "only forwards"
    text = f"may hold {plural(node.quota, 'slot')}" if node.quota else without_slots
    return text if node.parent or node.kind == _SITE else f"root, {text}"


def hosts(node: reports.TreeNode) -> dict[str, str]:
    """The hosts on a switch, each with its ranks in words."""
    ranks_on: defaultdict[str, list[int]] = defaultdict(list)
    for rank in node.ranks:
        ranks_on[rank.host or ""].append(rank.rank)
    return {host: name_ranks(ranks) for host, ranks in ranks_on.items()}
