"""Times the controller of a routed network while a job makes many subgroups.

    python benchmarks/subgroup_scale.py [SUBGROUPS] [SERVERS]

The controller and its servers are two real processes on loopback, and the four ranks are threads.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from wiresum_command import serving

import wiresum
from wiresum.controller.client import Client

GROUP_RANKS = 4
HOLD_SECONDS = 16
TIMEOUT = 300


@contextlib.contextmanager
def timed(controller: psutil.Process, step: str) -> Iterator[None]:
    began, used = time.monotonic(), sum(controller.cpu_times()[:2])
    yield
    used = sum(controller.cpu_times()[:2]) - used
    print(f"{step}: {time.monotonic() - began:.1f} s, with {used:.1f} s in the controller")


def await_servers(operator: str, servers: int) -> None:
    deadline = time.monotonic() + TIMEOUT
    with Client(operator, timeout=TIMEOUT) as client:
        while len(client.tree(client.jobs()[-1].name).nodes) < servers:
            if time.monotonic() > deadline:
                sys.exit("the last subgroup never got all the servers")
            time.sleep(0.2)


def measure(controller: psutil.Process, values: Any, count: int, servers: int) -> None:
    os.environ["WIRESUM_SHARED_MEMORY"] = "0"
    with ThreadPoolExecutor(GROUP_RANKS) as pool:

        def each(call: Callable[[int], Any]) -> list[Any]:
            return list(pool.map(call, range(GROUP_RANKS)))

        options = {"controller": values["controller"], "job": "many", "timeout": TIMEOUT}
        comms = each(lambda rank: wiresum.init(rank=rank, size=GROUP_RANKS, **options))
        with timed(controller, f"{count} subgroups join and get their servers"):
            made = each(lambda r: [comms[r].subgroup(range(GROUP_RANKS)) for _ in range(count)])
            await_servers(values["operator"], servers)
        with timed(controller, f"{count} subgroups hold their leases"):
            time.sleep(HOLD_SECONDS)
        with timed(controller, f"{count} subgroups leave"):
            each(lambda rank: [group.close() for group in (*made[rank], comms[rank])])


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    servers = int(sys.argv[2]) if sys.argv[2:] else 4
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        listen = ("--listen", "127.0.0.1:0", "--cores", "0", "--state-dir", folder)
        pid, values = stack.enter_context(serving(*listen))
        if servers:
            join = ("--join", "--cores", str(servers))
            stack.enter_context(serving(*join, WIRESUM_CONTROLLER=values["operator"]))
        measure(psutil.Process(pid), values, count, servers)


if __name__ == "__main__":
    main()
