"""Networks for the planner's tests."""

import random

from wiresum.planner import Edge, Graph, Node

MBIT = 10**6

DUMBBELL = """\
switches: [left, right]
hosts:
  - {name: h1, switch: left, rate: 100mbit, delay: 100us}
  - {name: h2, switch: left, rate: 50mbit, delay: 1ms}
  - {name: h3, switch: left, rate: 80mbit, delay: 2ms}
  - {name: h4, switch: left, rate: 60mbit, delay: 500us}
  - {name: h5, switch: right, rate: 100mbit, delay: 3ms}
  - {name: h6, switch: right, rate: 50mbit, delay: 200us}
  - {name: h7, switch: right, rate: 70mbit, delay: 1ms}
  - {name: h8, switch: right, rate: 90mbit, delay: 2ms}
links:
  - {a: left, b: right, rate: 10mbit, delay: 1ms}
"""


def star(count, mode, rate=8 * MBIT):
    hosts = [f"h{number}" for number in range(1, count + 1)]
    edges = [Edge(*ends, rate) for host in hosts for ends in ((host, "s"), ("s", host))]
    return Graph((*map(Node, hosts), Node("s", mode)), tuple(edges))


def random_graph(seed, hosts, switches, *, buffers=(None,), extra=0.3):
    """Strongly connected. A chunk of 1,000 bytes takes 0.5 to 3 ms on a link."""
    chance = random.Random(seed)
    nodes = [Node(f"h{n}", None, chance.choice(buffers)) for n in range(hosts)]
    nodes += [Node(f"s{n}", chance.choice(["forward", "copy", "sum"])) for n in range(switches)]
    names = [node.name for node in chance.sample(nodes, len(nodes))]
    pairs = list(zip(names, names[1:] + names[:1], strict=True))
    pairs += [(a, b) for a in names for b in names if a != b and chance.random() < extra]
    edges = [
        Edge(*pair, chance.choice([16, 8, 8, 4, 3]) * MBIT, chance.choice([0, 0, 1e-3]))
        for pair in dict.fromkeys(pairs)
    ]
    return Graph(tuple(nodes), tuple(edges))
