"""Subgroups share their parent's socket, threads and channel."""

import json
import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wiresum
from support.polling import eventually
from support.ranks import Ranks
from support.sanitized_switch import build_sanitized
from wiresum._calls.tensors import Tensor
from wiresum.common.elements import operator_code
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, start_fabric

PEER = """
import resource, sys, numpy as np, wiresum
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
comm = wiresum.init(rank=1, size=2, timeout=600)
groups = [comm.subgroup([0, 1]) for _ in range(int(sys.argv[1]))]
comm.close()
works = [group.iallreduce(np.full(2000, n, "f4")) for n, group in enumerate(groups)]
print([float(work.wait()[-1]) for work in works], flush=True)
input()
"""


def usage(pid):
    """Descriptors and threads."""
    return np.array([len(list(Path(f"/proc/{pid}/{part}").iterdir())) for part in ("fd", "task")])


@pytest.mark.parametrize(
    "count", [24, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])]
)
def test_open_subgroups_hold_nothing_scarce_and_all_name_a_killed_rank(count):
    job = f"test-{uuid.uuid4().hex[:8]}"
    with start_fabric(FabricOptions(topology="star:2")) as fabric:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-P", "-c", PEER, str(count)]
        with fabric.popen("h2", command, {"WIRESUM_JOB": job}, **pipes) as peer:
            comm = wiresum.init(rank=0, size=2, controller=fabric.controller, job=job, timeout=600)
            processes = [os.getpid(), peer.pid, *fabric.process_ids()]
            before = [usage(pid) for pid in processes]
            groups = [comm.subgroup([0, 1]) for _ in range(count)]
            comm.close()
            for number, group in reversed(list(enumerate(groups))):
                assert (group.allreduce(np.ones(2000, "f4")) == number + 1).all()
            assert json.loads(peer.stdout.readline()) == list(range(1, count + 1))
            # gRPC's own pool of threads breathes a little.
            assert (np.array([usage(pid) for pid in processes]) - before).max() < 12

            works = [group.ibarrier() for group in groups]
            peer.kill()
        killed = time.monotonic()
        for work in works:
            with pytest.raises(wiresum.PeerError, match="rank 1 died"):
                work.wait()
        print(f"all had named the dead rank after {time.monotonic() - killed:.1f} s")
        for group in groups:
            group.close()
        with Client(fabric.controller) as client:
            assert eventually(lambda: not client.jobs())


def test_a_stalled_or_failed_subgroup_holds_up_no_other(fabric):
    with Ranks(fabric, 2) as ranks:
        stalled = ranks.each(lambda comm: comm.subgroup([0, 1], timeout=1))
        waiting = stalled[0].iallreduce(np.ones(1_000_000, "f4"))
        assert (ranks.allreduce([np.ones(100_000, "f4")] * 2) == 2).all()
        with pytest.raises(wiresum.DeadlineError, match="rank 1 had not made the call"):
            waiting.wait()
        assert (ranks.allreduce([np.ones(100_000, "f4")] * 2) == 2).all()
        ranks.each(lambda comm: stalled[comm.rank].close())
        assert ranks.total("packets_foreign") == 0


def test_packets_that_come_before_a_subgroups_engine_starts_are_kept_for_it(fabric, monkeypatch):
    start = wiresum._job.controller.Engine

    def start_late(**settings):
        assert settings["rank"] or eventually(lambda: sent)
        return start(**settings)

    def run(comm):
        group = comm.subgroup([0, 1])
        if comm.rank:
            sending = group.isend(np.arange(3), 0)
            time.sleep(0.005)
            sent.append(group.stats().packets_sent)
            sending.wait()
        else:
            assert group.recv(np.zeros(3, int), 1).tolist() == [0, 1, 2]
        return group

    sent = []
    with Ranks(fabric, 2) as ranks:
        monkeypatch.setattr(wiresum._job.controller, "Engine", start_late)
        receiver, sender = ranks.each(run)
        assert eventually(lambda: receiver.stats().packets_received == sender.stats().packets_sent)
        ranks.each(lambda comm: (receiver, sender)[comm.rank].close())


@pytest.mark.slow
def test_subgroups_close_quickly_without_the_controller_and_the_rest_resume():
    with start_fabric(FabricOptions(topology="star:1")) as fabric, Ranks(fabric, 1) as ranks:
        with ThreadPoolExecutor(4) as threads:
            kept, *groups = threads.map(lambda _: ranks.comms[0].subgroup([0]), range(12))
        fabric.kill_controller()
        start = time.monotonic()
        for group in groups:
            group.close()
        assert time.monotonic() - start < 11  # One wait of 2 s, not one for each.
        fabric.start_controller()
        fabric.wait_ready()
        with kept, Client(fabric.controller) as client:
            assert eventually(lambda: len(client.jobs()) == 2 and kept._membership.connections)


@pytest.mark.slow
def test_engines_come_and_go_on_one_socket_under_sanitizers(tmp_path):
    native = Path(wiresum.__file__).with_name("native")
    prefix = build_sanitized([f"-I{native}", *native.rglob("*.c")], tmp_path / "_engine.so")
    script = Path(__file__).parents[1] / "support/shared_socket.py"
    int32 = Tensor(np.zeros(1, np.int32)).type
    codes = map(str, (int32.engine_code, operator_code("sum", int32)))
    subprocess.run([*prefix, sys.executable, "-P", script, tmp_path, *codes], check=True)
