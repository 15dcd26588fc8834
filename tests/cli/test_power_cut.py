"""The first server's machine loses power, so that it closes none of its connections."""

import json

import pytest

from support.machines import machines, needs_machines, printed
from support.polling import eventually
from wiresum.testbed.routed.servers import Servers, serving

pytestmark = [needs_machines, pytest.mark.slow]

WORKERS = ["node1", "node2"]
TRAINING = """
import pathlib, time, numpy, wiresum
stop = pathlib.Path.home() / "stop"
with wiresum.init() as comm:
    while not comm.allreduce(numpy.full(9000, stop.exists(), numpy.int32)).any():
        time.sleep(0.2)
"""


def test_a_job_finds_its_controller_and_its_server_again():
    with machines(*WORKERS, "spare") as network, serving(network, ["spare"]) as first:

        def is_served():
            env = {"WIRESUM_CONTROLLER": first.operator}
            (line,) = printed([network.run("spare", ["wiresum", "jobs", "--json"], env)])
            return any(job["servers"] for job in json.loads(line)["jobs"])

        named = {"WIRESUM_CONTROLLER": first.controller}
        ranks = [
            network.start(machine, ["python", "-c", TRAINING], own | named)
            for machine, own in zip(WORKERS, network.rank_variables(WORKERS), strict=True)
        ]
        eventually(is_served)
        network.firewall("spare", "output", "oifname eth0 drop")
        first.kill("spare")
        if network.administer("spare", "ss -Kt >/dev/null; ss -Ht"):
            pytest.skip("this kernel cannot be made to forget connections")
        network.firewall("spare", "output")
        second = Servers(network)
        second.add("spare")
        eventually(is_served, 40, interval=1)
        (network.home("node1") / "stop").touch()
        assert [rank.wait(30) for rank in ranks] == [0, 0]
        second.kill("spare")
