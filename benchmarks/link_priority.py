"""Times the demo's urgent job, with real packets, beside two busy ones on its uplink and alone.

    sudo python benchmarks/link_priority.py [--bmv2]

Each job has a host in each of two racks, and sums int32 tensors without a pause. Before the busy
jobs stop, an operator makes one of them the most urgent. The shares come from the switches' counts.
"""

import argparse
import time

from wiresum.bench.congestion import two_racks
from wiresum.cli.demo.contest import (
    OTHER,
    RAISED,
    RAISED_PRIORITY,
    UPLINK_RATES,
    URGENT,
    contending,
)
from wiresum.p4 import STANDARD
from wiresum.testbed import FabricOptions

PHASE_SECONDS = 6
SETTLING_SECONDS = 2


def compare(policy: str, switch: str) -> None:
    rate = UPLINK_RATES[switch]

    def chunks() -> dict[str, int]:
        return {name: jobs.client.counters(name).total("completed") for name in jobs.runs}

    def show(label: str, settling: float, seconds: float) -> None:
        time.sleep(settling)
        before, began = chunks(), time.monotonic()
        time.sleep(seconds)
        after, link_bytes = chunks(), rate / 8 * (time.monotonic() - began)
        shares = {n: (after[n] - before[n]) * STANDARD.frame_bytes / link_bytes for n in after}
        listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        print(f"{policy}, {label}: {listed}; the link {sum(shares.values()):.1%}", flush=True)

    racks = two_racks(3, rate)
    options = FabricOptions(topology=racks, fabric="mininet", switch=switch, policy=policy)
    with contending(options, RAISED, OTHER) as jobs:
        show("together", SETTLING_SECONDS, PHASE_SECONDS)
        jobs.client.set_priority(RAISED, RAISED_PRIORITY)
        show(f"in the second second after {RAISED} is raised", 1, 1)
        jobs.stop_busy()
        show("alone", SETTLING_SECONDS, PHASE_SECONDS)
        jobs.stop(URGENT)
    assert jobs.sums_right(), "a job got a wrong sum"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bmv2", action="store_true")
    switch = "bmv2" if parser.parse_args().bmv2 else "embedded"
    print(f"Shares of an uplink of {UPLINK_RATES[switch] / 1e6:g} Mbit/s")
    for policy in ("preemptive", "fcfs"):
        compare(policy, switch)
    print("every sum of every job was exact")


if __name__ == "__main__":
    main()
