"""An ordinary routed network on one machine, for tests and benchmarks. It needs root to set up.

    machines = [Machine("node1"), Machine("node2", site=1)]
    with routed_network(machines, trunk=Trunk(rate=10**7, delay=0.02)) as network:
        network.run("node1", ["wiresum", "doctor"])

Each machine is a set of `namespaces` with a host name and a subnet of its own, behind its site's
kernel router. Programs run there as an ordinary user. `network` cables and shapes what `layout`
describes, and `delay` makes a long link, since a kernel may lack netem. Nothing is made in this
machine's own namespaces, so the kernel removes it all once the last process is gone.
"""

from wiresum.testbed.routed.layout import Machine, Trunk
from wiresum.testbed.routed.namespaces import what_is_missing
from wiresum.testbed.routed.network import RoutedNetwork, routed_network

__all__ = ["Machine", "RoutedNetwork", "Trunk", "routed_network", "what_is_missing"]
