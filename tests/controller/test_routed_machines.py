"""The routed controller on machines behind kernel routers, as a network fails in real ways."""

import json
import time

import pytest

from support.machines import NODES, machines, needs_machines, printed
from support.polling import eventually
from wiresum.testbed.routed import Machine, Trunk
from wiresum.testbed.routed.servers import serving

pytestmark = [needs_machines, pytest.mark.slow]

TRAINING = """
import pathlib, time, numpy, wiresum
stop = pathlib.Path.home() / "stop"
with wiresum.init(job="lasting") as comm:
    while not comm.allreduce(numpy.full(9000, stop.exists(), numpy.int32)).all():
        time.sleep(0.2)
"""


@pytest.mark.parametrize("ipv6", [False, True], ids=["IPv4", "IPv6"])
def test_each_site_gets_its_own_server_while_that_can_be_reached(ipv6):
    listed = [Machine(name, site=number % 2) for number, name in enumerate([*NODES, "near", "far"])]
    with (
        machines(*listed, trunk=Trunk(10**8, 0.02), ipv6=ipv6) as network,
        serving(network, ["near", "far"]) as servers,
    ):

        def ask(*command):
            env = {"WIRESUM_CONTROLLER": servers.operator}
            return json.loads(*printed([network.run("near", ["wiresum", *command, "--json"], env)]))

        def sites():
            return [
                ([rank["host"] for rank in site["ranks"]], site["servers"])
                for site in ask("tree", "lasting")["sites"]
            ]

        def event(words):
            return next((e for e in ask("events")["events"] if words in e["message"]), None)

        network.firewall("far", "input", "meta l4proto udp drop")
        ranks = [
            network.start(
                name, ["python", "-c", TRAINING], env | {"WIRESUM_CONTROLLER": servers.controller}
            )
            for name, env in zip(NODES, network.rank_variables(NODES), strict=True)
        ]
        eventually(lambda: event("lasting does not use server far: "))
        near, far = (["node1", "node3"], ["near"]), ["node2", "node4"]
        assert sites() == [near, (far, [])]
        network.firewall("far", "input")
        eventually(lambda: sites() == [near, (far, ["far"])])

        for hook in ("input", "output"):
            network.firewall("far", hook, "drop")
        unplugged = time.time()
        dropped = eventually(lambda: event("server far was dropped: it does not answer"))
        assert dropped["time"] - unplugged < 6
        assert sites() == [near, (far, [])]
        for hook in ("input", "output"):
            network.firewall("far", hook)
        eventually(lambda: sites() == [near, (far, ["far"])])

        (network.home("node1") / "stop").touch()
        assert [rank.wait(60) for rank in ranks] == [0] * 4
