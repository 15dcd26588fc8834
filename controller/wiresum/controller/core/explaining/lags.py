"""How long a job's sums wait in their slots for the data that each link brings.

Every rank gets a result at once, and answers it with a new chunk. So the chunks that cross a slow
link come last, and the others wait for them for most of a round trip.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from wiresum.controller.core.explaining.samples import Sample, event_rate
from wiresum.controller.core.explaining.ways import Way, host_ways, trunk_way
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.placement.trees import Node, Tree
from wiresum.controller.topology.network import Network

_FEWEST_SLOTS_SEEN = 10


def lags(network: Network, job: ManagedJob, samples: Sequence[Sample]) -> dict[Way, float]:
    """In seconds, for each link toward a root, less what the links before it had delayed."""
    forest = job.placed.forest
    found: defaultdict[Way, list[float]] = defaultdict(list)
    for tree in forest.trees:
        waits = {switch: _waits(job, tree, node, samples) for switch, node in tree.items()}
        through: dict[str, float] = {}
        for switch, node in tree.items():
            sources: list[int | str] = [*node.ranks, *node.children]
            for source in sources:
                # Nothing waits in a switch with one input, so its two links cannot be told apart.
                wait = waits[switch][source] if node.is_junction else through.get(switch, 0)
                if isinstance(source, int):
                    found[host_ways(job, job.placed.domain_hosts[source])[0]].append(wait)
                    continue
                through[source] = wait
                below = tree[source]
                while below.children and not below.is_junction:
                    below = tree[next(iter(below.children))]
                earlier = max(waits[below.switch].values(), default=0)
                port = network.far_end[switch, node.children[source]]
                found[trunk_way(network, port)].append(max(0, wait - earlier))
    return {way: fmean(each) for way, each in found.items()}


def _waits(
    job: ManagedJob, tree: Tree, node: Node, samples: Sequence[Sample]
) -> defaultdict[int | str, float]:
    """By domain or child. By Little's law, a wait is the slots that wait over their rate."""
    forest, switch = job.placed.forest, node.switch
    waits: defaultdict[int | str, float] = defaultdict(float)
    seen = [slot for sample in samples for slot in sample.slots.get(switch, ())]
    rate = event_rate(job, switch, samples, "taken", "evictions_made")
    if len(seen) < _FEWEST_SLOTS_SEEN or not rate:
        return waits
    held = fmean(sample.held[switch].get(job, 0) for sample in samples if switch in sample.held)
    shares = [forest.share(number) for number in range(len(forest.trees))]
    here = sum(share for share, t in zip(shares, forest.trees, strict=True) if switch in t)
    rate *= shares[forest.trees.index(tree)] / here
    awaited: Counter[int | str] = Counter()
    for slot in seen:
        if forest.tree_of(slot.sequence) is tree:
            awaited.update(domain for domain in node.ranks if domain not in slot.domains)
            awaited.update(child for child in node.children if tree[child].below - slot.domains)
    waits.update({source: held * count / len(seen) / rate for source, count in awaited.items()})
    return waits
