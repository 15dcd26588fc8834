"""Times wiresum beside Gloo on machines behind kernel routers, as an ordinary user on each.

    sudo python benchmarks/routed.py EXPERIMENT [CASE ...] [--size MiB] [--no-gloo] [--stats]

Each machine has a subnet of its own, an MTU of 1,460 and a link of 100 Mbit/s. A time is the median
of the slowest rank's calls, and every element of every call is checked. A CASE is a word that
chooses the lines to run. Variables such as WIRESUM_CONGESTION reach the ranks.
"""

import argparse
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from routed_jobs import Timing, tcp_flow, time_calls, training
from socket_buffers import build_shim

from wiresum import p4
from wiresum.bench.collectives import COLLECTIVES
from wiresum.bench.layout import Layout
from wiresum.bench.results import FAIR_SHARE, TCP_HEADERS
from wiresum.bench.settings import OURS, Settings
from wiresum.testbed.routed import Machine, RoutedNetwork, Trunk, routed_network
from wiresum.testbed.routed.layout import CLOUD_MTU, USUAL_QUEUE
from wiresum.testbed.routed.servers import serving

MBIT = 10**6
WORKERS = ["node1", "node2", "node3", "node4"]
FAR_WORKERS = ["node5", "node6", "node7", "node8"]
SPARES = ["spare1", "spare2", "spare3", "spare4"]
LONG_LINK_RATE, LONG_LINK_DELAY = 10 * MBIT, 0.02
MTUS = (1280, 1450, 1460, 1500, 9000)
QUEUES = {"shallow": 0.005, "deep": 0.1}
SETTLING_SECONDS = 3.0
PLANNING_SECONDS = 12.0
IPV6_EXTRA_BYTES = 20


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.rate = round(options.rate * MBIT)

    def chosen(self, case: str) -> bool:
        """Every word on the command line must be one of the case's, or have one in `a,b`."""
        words = set(case.replace(",", "").split())
        return all(words & set(choice.split(",")) for choice in self.options.cases)

    def size(self, mebibytes: float) -> int:
        return round((self.options.size or mebibytes) * 2**20)

    def settings(self, mebibytes: float, **others: Any) -> Settings:
        size, options = self.size(mebibytes), self.options
        calls = {"iterations": 1, "cycles": options.repeats, "warmups": options.warmups}
        return Settings(min_bytes=size, max_bytes=size, **calls | others)

    def machines(self, names: Sequence[str], speed: float = 1, **others: Any) -> list[Machine]:
        others.setdefault("queue", self.options.queue / 1e3)
        return [Machine(name, round(speed * self.rate), **others) for name in names]

    def long_link(self) -> Trunk:
        return Trunk(LONG_LINK_RATE, LONG_LINK_DELAY, self.options.queue / 1e3)

    @contextmanager
    def network(self, machines: Sequence[Machine], **others: Any) -> Iterator[RoutedNetwork]:
        usual = {"mtu": self.options.mtu, "ipv6": self.options.ipv6, "tcp": self.options.tcp}
        with routed_network(machines, **usual | others) as network:
            network.env |= {k: v for k, v in os.environ.items() if k.startswith("WIRESUM_")}
            if self.options.stock_buffers:
                network.env["LD_PRELOAD"] = build_shim(network.directory)
            yield network

    def tcp_share(self, network: RoutedNetwork) -> float:
        """The part of a full frame that is TCP's payload."""
        headers: int = TCP_HEADERS + IPV6_EXTRA_BYTES * self.options.ipv6
        return (network.mtu - headers) / (network.mtu + p4.ETHERNET_BYTES)

    def gloo(
        self, network: RoutedNetwork, ranks: list[str], settings: Settings, trunk_rate: int = 0
    ) -> float:
        """Its time, or with --no-gloo its limit. Its ring crosses a trunk once each way."""
        places = [str(network.machines[name].site) for name in ranks] if trunk_rate else ranks
        tensors = COLLECTIVES[settings.collective].busiest_link["gloo"](Layout(places))
        rate = trunk_rate or min(rates(network, ranks))
        limit = 8 * settings.min_bytes * tensors / (rate * self.tcp_share(network))
        if self.options.no_gloo:
            print(f"Gloo's limit, in its place: {limit:.3f} s", flush=True)
            return limit
        timing = time_calls(network, ranks, "gloo", settings, {})
        share = limit / timing.seconds
        warning = "" if share >= FAIR_SHARE else ", which is too little to compare with"
        print(f"Gloo: {self.describe(timing)}, {share:.0%} of its limit{warning}", flush=True)
        return timing.seconds

    def ours(
        self,
        network: RoutedNetwork,
        ranks: list[str],
        settings: Settings,
        spares: Sequence[str] = (),
        **env: str,
    ) -> Timing:
        with serving(network, spares) as servers:
            env["WIRESUM_CONTROLLER"] = servers.controller
            return time_calls(network, ranks, OURS, settings, env)

    def describe(self, timing: Timing) -> str:
        seconds = timing.samples.seconds
        words = f"{timing.seconds:.3f} s ({min(seconds):.3f} to {max(seconds):.3f})"
        if crossed := timing.traffic.get("trunk"):
            words += f", {crossed[0]:.2f} and {crossed[1]:.2f} tensors cross"
        return words

    def show(self, case: str, timing: Timing, gloo: float, remark: str = "") -> None:
        print(f"{case}: {self.describe(timing)}, {gloo / timing.seconds:.2f}× Gloo{remark}")
        if self.options.stats:
            busy = {name: both for name, both in timing.traffic.items() if max(both) > 0.005}
            print("  calls:", *(f"{each:.3f}" for each in timing.samples.seconds))
            print("  tensors out/in:", *(f"{n} {a:.2f}/{b:.2f}" for n, (a, b) in busy.items()))
            print(f"  dropped: {dict(timing.drops)}, started in {timing.start_seconds:.1f} s")
            print(f"  processor: {np.mean(timing.samples.cpu_seconds):.3f} s a rank and call")
            for rank, stats in enumerate(timing.stats):
                print(f"  rank {rank}:", *(f"{key}={n}" for key, n in stats.items() if n))
        print(end="", flush=True)


def rates(network: RoutedNetwork, names: Sequence[str]) -> list[int]:
    return [rate for name in names if (rate := network.machines[name].rate)]


def optimum(workers: int, capacity: float) -> float:
    """The best gain over an ideal ring, where the servers' links add up to so many workers'.

    The servers take the share of the chunks at which their links and the workers' fill together.
    """
    ring = 2 * (workers - 1) / workers
    share = min(ring * capacity / (workers + (ring - 1) * capacity), 1)
    return ring / (share + (1 - share) * ring)


def servers(bench: Bench) -> None:
    """Four workers with 0, 1, 2 or 4 servers on equal links, or with one `fast` or `slow` one."""
    cases = {f"{count} servers": SPARES[:count] for count in (0, 1, 2, 4)}
    cases |= {"a fast server": ["fast"], "a slow server": ["slow"]}
    unequal = bench.machines(["fast"], 4.5) + bench.machines(["slow"], 0.05)
    settings = bench.settings(8)
    with bench.network(bench.machines(WORKERS + SPARES) + unequal) as network:
        gloo = bench.gloo(network, WORKERS, settings)
        for case in filter(bench.chosen, cases):
            capacity = sum(rates(network, cases[case])) / bench.rate
            timing, best = bench.ours(network, WORKERS, settings, cases[case]), optimum(4, capacity)
            remark = f", {gloo / timing.seconds / best:.0%} of the optimum of {best:.3f}×"
            bench.show(case, timing, gloo, remark)


def sites(bench: Bench) -> None:
    """Two sites of four behind 10 Mbit/s and 20 ms each way, `direct` or `served` at each site."""
    near = bench.machines([*WORKERS, SPARES[0]])
    far = bench.machines([*FAR_WORKERS, SPARES[1]], site=1)
    ranks, settings = WORKERS + FAR_WORKERS, bench.settings(4)
    cases = {"direct": [], "served": SPARES[:2]}
    with bench.network(near + far, trunk=bench.long_link()) as network:
        gloo = bench.gloo(network, ranks, settings, LONG_LINK_RATE)
        for case in filter(bench.chosen, cases):
            bench.show(case, bench.ours(network, ranks, settings, cases[case]), gloo)


def kill(bench: Bench) -> None:
    """What a job loses when its `only`, `first` or `second` server is `killed` or `unplugged`."""
    victims = {"only": (1, 0), "first": (2, 0), "second": (2, 1)}
    for victim, fate in itertools.product(victims, ("killed", "unplugged")):
        if not bench.chosen(case := f"the {victim} server {fate}"):
            continue
        count, index = victims[victim]
        with (
            bench.network(bench.machines(WORKERS + SPARES[:count])) as network,
            serving(network, SPARES[:count]) as running,
            training(network, WORKERS, bench.size(2), running.controller) as job,
        ):
            time.sleep(SETTLING_SECONDS + 1)
            blow = time.monotonic()
            if fate == "killed":
                running.kill(SPARES[index])
            else:
                network.firewall(SPARES[index], "prerouting", "drop")
                network.firewall(SPARES[index], "postrouting", "drop")
            end = blow + bench.options.seconds
            before = job.rate(blow - SETTLING_SECONDS, blow)
            after, during = job.rate(end, end + SETTLING_SECONDS), job.rate(blow, end)
            times, _ = job.steps()
        print(
            f"{case}: {(end - blow) * (1 - during / after):.2f} s lost, "
            f"longest call {np.diff(times).max():.2f} s, "
            f"{before / MBIT:.1f} Mbit/s before and {after / MBIT:.1f} after",
            flush=True,
        )


def tcp(bench: Bench) -> None:
    """One `cubic` or `bbr` flow beside a job, in a `shallow` or `deep` queue.

    They share a `trunk`, or a worker's link `inward` or `outward`. The `job` or `tcp` starts first.
    """
    places = ("trunk", "inward", "outward")
    for choice in itertools.product(places, ("cubic", "bbr"), QUEUES, ("job", "tcp")):
        if bench.chosen(case := "{}, {}, {} queue, {} first".format(*choice)):
            print(f"{case}: {_share_a_link(bench, *choice)}", flush=True)


def _share_a_link(bench: Bench, place: str, control: str, depth: str, first: str) -> str:
    spares, queue = SPARES[: bench.options.servers], QUEUES[depth]
    if place == "trunk":
        machines = bench.machines(["node1", "node2", "other1", *spares], 4)
        machines += bench.machines(["node3", "node4", "other2"], 4, site=1)
        ends, link = ("other1", "other2"), ("router0", "trunk1")
    else:
        machines = bench.machines(WORKERS + spares, queue=queue) + bench.machines(["other"], 4)
        is_inward = place == "inward"
        ends = ("other", "node2") if is_inward else ("node2", "other")
        link = ("router0", "to2-0") if is_inward else ("node2", "eth0")
    trunk = Trunk(bench.rate, bench.options.delay / 1e3, queue)
    with ExitStack() as stack:
        network = stack.enter_context(bench.network(machines, trunk=trunk, tcp=control))
        controller = stack.enter_context(serving(network, spares)).controller
        sides = {"job": training(network, WORKERS, bench.size(4), controller)}
        sides["tcp"] = tcp_flow(network, *ends)
        progress = {}
        for side in sorted(sides, key=first.__ne__):
            progress[side] = stack.enter_context(sides[side])
            time.sleep(SETTLING_SECONDS)
        start, (before, _) = time.monotonic(), network.link_bytes(*link)
        time.sleep(bench.options.seconds)
        end, (after, _) = time.monotonic(), network.link_bytes(*link)
        used = 8 * (after - before) / (end - start) / bench.rate
        its_share = progress["tcp"].rate(start, end) / bench.tcp_share(network) / bench.rate
        summed = progress["job"].rate(start, end)
    return (
        f"TCP has {its_share:.0%} of the link and the job {used - its_share:.0%}, "
        f"summing {summed / MBIT:.1f} Mbit/s"
    )


def mtu(bench: Bench) -> None:
    """Each MTU from 1280 to 9000, `direct` and `served`, with the fragments made anywhere."""
    settings = bench.settings(4)
    for size in MTUS:
        cases = {f"MTU {size}, direct": [], f"MTU {size}, served": ["fast"]}
        if not any(map(bench.chosen, cases)):
            continue
        machines = bench.machines(WORKERS) + bench.machines(["fast"], 4.5)
        with bench.network(machines, mtu=size) as network:
            gloo = bench.gloo(network, WORKERS, settings)
            for case in filter(bench.chosen, cases):
                timing = bench.ours(network, WORKERS, settings, cases[case])
                bench.show(case, timing, gloo, f", {network.fragments()} fragments")


def calls(bench: Bench) -> None:
    """Each collective, `bfloat16` and `shared` machines of two ranks, `direct` and `served`."""
    kinds = {name: (WORKERS, bench.settings(4, collective=name)) for name in COLLECTIVES}
    kinds["bfloat16"] = WORKERS, bench.settings(4, datatype="bfloat16")
    kinds["shared"] = sorted(WORKERS * 2), bench.settings(4)
    with bench.network(bench.machines(WORKERS) + bench.machines(["fast"], 4.5)) as network:
        for kind, (ranks, settings) in kinds.items():
            cases = {f"{kind}, direct": [], f"{kind}, served": ["fast"]}
            if any(map(bench.chosen, cases)):
                gloo = bench.gloo(network, ranks, settings)
                for case in filter(bench.chosen, cases):
                    bench.show(case, bench.ours(network, ranks, settings, cases[case]), gloo)


def plans(bench: Bench) -> None:
    """Collectives with and without WIRESUM_LINKS=measure, on `equal` or `unequal` links.

    The `sites` are two of four, with unequal links too.
    """
    speeds = {"equal": (1, 1, 1, 1), "unequal": (1, 0.25, 1, 0.5), "sites": (1, 0.8, 0.6, 0.5) * 2}
    for layout, each in speeds.items():
        ranks = (WORKERS + FAR_WORKERS)[: len(each)]
        machines = [
            bench.machines([name], speed, site=int(name in FAR_WORKERS))[0]
            for name, speed in zip(ranks, each, strict=True)
        ]
        for collective in ("allreduce", "allgather", "broadcast"):
            if not bench.chosen(case := f"{layout}, {collective}"):
                continue
            settings = bench.settings(2 if layout == "sites" else 4, collective=collective)
            with bench.network(machines, trunk=bench.long_link()) as network:
                gloo = bench.gloo(network, ranks, settings, (layout == "sites") * LONG_LINK_RATE)
                plain = bench.ours(network, ranks, settings)
                bench.show(case, plain, gloo)
                # Calls take their usual way until the controller has made the plan.
                settings = replace(settings, warmups=math.ceil(PLANNING_SECONDS / plain.seconds))
                timing = bench.ours(network, ranks, settings, WIRESUM_LINKS="measure")
            remark = (
                f", a gain of {plain.seconds / timing.seconds:.2f}×, "
                f"{timing.samples.counters['collectives_planned'] // len(ranks)} calls planned, "
                f"{timing.start_seconds - plain.start_seconds:.0f} s to measure"
            )
            bench.show(f"{case}, measured", timing, gloo, remark)


EXPERIMENTS = {each.__name__: each for each in (servers, sites, kill, tcp, mtu, calls, plans)}


def main() -> None:
    listing = "\n".join(f"{name}: {each.__doc__}" for name, each in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("experiment", choices=EXPERIMENTS)
    option(
        "cases", nargs="*", metavar="CASE", help="a word that a line must have, or a,b for either"
    )
    option("--size", type=float, metavar="MiB", help="of a tensor")
    option("--repeats", type=int, default=5, help="timed calls")
    option("--warmups", type=int, default=1, help="calls before those")
    option("--no-gloo", action="store_true", help="compare with Gloo's limit, without running it")
    option("--stats", action="store_true", help="show each link's traffic and each rank's counters")
    option("--rate", type=float, default=100, metavar="MBIT", help="of a worker's link")
    option("--queue", type=float, default=USUAL_QUEUE * 1e3, metavar="MS", help="at each link")
    option("--mtu", type=int, default=CLOUD_MTU)
    option("--ipv6", action="store_true")
    option("--tcp", metavar="CONTROL", help="Gloo's congestion control")
    option("--stock-buffers", action="store_true", help="cap socket buffers as a stock kernel does")
    option("--seconds", type=float, default=10, help="for which `kill` and `tcp` watch")
    option("--delay", type=float, default=0, metavar="MS", help="of `tcp`'s trunk, each way")
    option("--servers", type=int, default=0, help="for `tcp`'s job")
    options = parser.parse_intermixed_args()
    EXPERIMENTS[options.experiment](Bench(options))


if __name__ == "__main__":
    main()
