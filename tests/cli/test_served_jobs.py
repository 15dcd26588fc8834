"""Real jobs on the servers of `wiresum serve`, over loopback."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from release import test_bits
from support.command import Command
from support.polling import eventually
from support.ranks import Ranks
from support.served import Served, free_port
from support.tunnel_ends import DATA, FIRST_SERVER, PING, signed, udp_socket, waiting_at
from wiresum.controller.client import Client

COUNT = 200_000


@pytest.fixture(scope="module", autouse=True)
def each_rank_on_the_network():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WIRESUM_SHARED_MEMORY", "0")
        yield


@pytest.fixture(scope="module")
def command():
    with Command() as command:
        yield command


@pytest.fixture(scope="module")
def served(command):
    return Served(command, "--listen", "127.0.0.1:0", "--cores", 2)


@pytest.fixture(scope="module")
def four(served):
    with Ranks(served, 4, name="four") as ranks:
        eventually(lambda: sums_on_servers(ranks))
        yield ranks


def assert_sums(ranks):
    inputs = [np.arange(COUNT, dtype=np.int32) * (rank + 1) for rank in range(ranks.size)]
    assert np.array_equal(ranks.allreduce(inputs), sum(inputs))


def sums_on_servers(ranks):
    before = ranks.total("chunks_in_switch")
    assert_sums(ranks)
    return ranks.total("chunks_in_switch") > before


class Training(threading.Thread):
    """Sums again and again during a block, and notes how long each step took."""

    def __init__(self, ranks):
        super().__init__()
        self.steps, self._ranks, self._ending, self._failure = [], ranks, False, None

    def run(self):
        try:
            while not self._ending:
                began = time.monotonic()
                served = sums_on_servers(self._ranks)
                self.steps.append((served, time.monotonic() - began))
                time.sleep(0.01)
        except BaseException as failure:
            self._failure = failure

    def await_steps(self, *, served):
        """Until a step that began after this call used a server, or five in a row used none."""
        first = len(self.steps) + 1

        def came():
            assert self._failure is None
            recent = [used for used, _ in self.steps[first:][-5:]]
            return any(recent) if served else recent == [False] * 5

        eventually(came)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._ending = True
        self.join()
        assert self._failure is None


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int32"])
def test_served_sums_have_the_released_bits(four, name):
    before = four.total("chunks_in_switch")

    def is_served():
        call = test_bits.allreduce_of(name, test_bits.LONG)
        test_bits.assert_same_bits("of several blocks", four, name, call, test_bits.OPERATORS)
        return four.total("chunks_in_switch") > before

    eventually(is_served)


def test_the_operators_commands_show_the_job_and_the_servers(in_process, served, four):
    operator, names = served.as_operator(), [each["name"] for each in served.servers]
    (job,) = in_process.json("jobs", env=operator)["jobs"]
    assert (job["name"], job["state"], job["size"]) == ("four", "running", 4)
    in_process.output("priority", "four", 9, env=operator)

    def usages():
        assert_sums(four)
        pools = in_process.json("slots", env=operator)["pools"]
        assert [pool["switch"] for pool in pools] == names
        return [(u["priority"], u["counters"]["completed"] > 0) for p in pools for u in p["jobs"]]

    eventually(lambda: usages() == [(9, True)] * 2)
    screen = in_process.output("top", env=operator)
    assert [word for word in ("four", *names) if word not in screen] == []
    assert f'wiresum_job_priority{{job_name="four",switch="{names[0]}"}} 9.0' in served.metrics()


def test_slots_does_not_deny_a_job_that_needs_none(in_process, command):
    served = Served(command, "--listen", "127.0.0.1:0")
    with Ranks(served, 1, name="alone"):
        assert "alone" in in_process.output("jobs", env=served.as_operator())
        assert "No job uses these slots." in in_process.output("slots", env=served.as_operator())
    served.stop()


def test_stray_forged_and_replayed_datagrams_leave_a_job_alone(served, four):
    membership = four.comms[0]._membership
    routing, name = membership.routing, (membership.job_id, membership.epoch)
    server = next(
        s for s in routing.routes.servers if str(s.peer.udp_port) in served.servers[0]["address"]
    )
    node = FIRST_SERVER + server.number
    ends = [
        (server.peer, 0, node),
        *((peer, node, rank) for rank, peer in enumerate(routing.peers)),
    ]
    at_server, at_ranks = served.drops()["unverified"], four.total("packets_foreign")
    with udp_socket("127.0.0.1") as stranger, Training(four) as training:
        for peer, sender, receiver in ends:
            datagrams = [b"", os.urandom(23), os.urandom(1400)]
            datagrams += [signed(os.urandom(16), *name, sender, receiver, 2**40, DATA, bytes(1000))]
            # The very first datagram of each tunnel was a ping with this header and tag.
            datagrams += [signed(server.key, *name, sender, receiver, 1, PING, bytes(8))]
            for datagram in datagrams:
                stranger.sendto(datagram, (peer.ip, peer.udp_port))
        training.await_steps(served=True)
        assert waiting_at(stranger) == []
    assert served.drops()["unverified"] == at_server + 2
    assert four.total("packets_foreign") >= at_ranks + 2 * four.size


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP], ids=lambda s: s.name
)
def test_a_server_comes_and_goes_under_a_running_job(wiresum, ending):
    alone = Served(wiresum, "--listen", "127.0.0.1:0", "--cores", 0)
    with Ranks(alone, 4) as ranks, Training(ranks) as training:
        training.await_steps(served=False)
        joined = alone.join()
        training.await_steps(served=True)
        joined.process.send_signal(ending)
        try:
            training.await_steps(served=False)
            with Client(alone.operator) as client:
                eventually(lambda: not client.fabric().switches)
        finally:
            joined.process.send_signal(signal.SIGCONT)
        if ending != signal.SIGSTOP:
            assert joined.process.wait(30) == (0 if ending == signal.SIGTERM else -ending)
            alone.join()
        training.await_steps(served=True)
    assert max(seconds for _, seconds in training.steps) < 5


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_a_job_and_a_server_outlive_their_controller(wiresum, ending):
    arguments = ("--listen", f"127.0.0.1:{free_port()}")
    first = Served(wiresum, *arguments)
    joined = first.join()
    with Ranks(first, 4, name="lasting") as ranks, Training(ranks) as training:
        training.await_steps(served=True)
        first.stop(ending)
        eventually(lambda: "keeps its jobs" in joined.log())
        training.await_steps(served=True)
        second = Served(wiresum, *arguments)
        assert (second.controller, second.operator) == (first.controller, first.operator)
        eventually(lambda: "has joined the controller again" in joined.log())

        def busy_servers():
            usages = [usage for pool in client.slots() for usage in pool.jobs]
            return [usage.job for usage in usages if usage.counters.get("completed")]

        with Client(second.operator) as client:
            eventually(lambda: busy_servers() == ["lasting"] * 2)
        assert second.servers[0]["name"] == first.servers[0]["name"]
        assert "removed job" not in second.log(), "the server should have come back empty"
        training.await_steps(served=True)
    assert max(seconds for _, seconds in training.steps) < 5
    assert "wiresum://" not in first.log() + second.log() + joined.log()
