"""Plants each cause of slowness in turn, and counts how often `wiresum explain` finds it.

    sudo python benchmarks/explain.py [--network embedded|bmv2|routed] [--runs 10] [CAUSE ...]

Each run is a new job on four hosts, of which one has two ranks in every other run. The culprit,
the severity and the size of the calls are drawn from the seed. A run counts if the first finding
has the cause and blames exactly the culprit. Other work on the machine is a cause too, so run it
under `chrt -r 1` if there is any.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import explain_stages as stages

RIVAL_HOSTS = ("h3", "h6")
SETTLING_SECONDS = 0.7

Verdict = Callable[[dict[str, Any]], bool]
"""Whether a finding blames the culprit."""


class Run:
    """One job. Its faults last as long as `stack`."""

    def __init__(self, stage: stages.Stage, stack: ExitStack, number: int, seed: str) -> None:
        self.stage, self.stack, self.number = stage, stack, number
        self.random = random.Random(seed)
        self.hosts = ["h1", "h2", "h4", "h5"]
        self.host = self.random.choice(self.hosts)
        self.hosts += [self.random.choice(self.hosts)] * (number % 2)
        self.call_seconds = self.random.uniform(0.05, 0.2)  # at the links' rate
        self.planted = ""

    def start(self, late: int | None = None, delay: float = 0, **orders: float) -> list[Any]:
        usual = {"values": int(self.stage.rate * self.call_seconds / 32), "work": 0} | orders
        sleep = orders.get("sleep", self.random.choice([0, 0.25, 0.5]) * self.call_seconds)
        job = self.stage.job(
            "watched", self.hosts, lambda rank: usual | {"sleep": sleep + delay * (rank == late)}
        )
        return self.stack.enter_context(job)

    def start_rival(
        self, name: str, hosts: tuple[str, ...], quiet: bool = False, **init: int
    ) -> None:
        call_seconds, sleep = (0.005, 0.2) if quiet else (0.2, 0)
        orders = {"values": int(self.stage.rate * call_seconds / 32), "sleep": sleep, "work": 0}
        self.stack.enter_context(self.stage.job(name, hosts, lambda _: orders, **init))

    def link(self, *kinds: str) -> tuple[str, str]:
        """Takes turns among the kinds that this network has."""
        links = self.stage.interfaces
        choices = {
            "from": [link for link in links if link[0] == self.host],
            "to": [link for link in links if link[1] == self.host],
            "trunk": [link for link in links if not set(link) & set(stages.HOSTS)],
        }
        present = [choices[kind] for kind in kinds if choices[kind]]
        return self.random.choice(present[self.number // 2 % len(present)])


def blames_nobody(finding: dict[str, Any]) -> bool:
    return not any(finding[key] for key in ("ranks", "hosts", "links", "jobs"))


def healthy(run: Run) -> Verdict:
    run.start()
    return blames_nobody


def late_rank(run: Run) -> Verdict:
    rank, delay = run.random.randrange(len(run.hosts)), run.random.uniform(0.4, 2)
    run.planted = f"rank {rank} by {delay:.1f} calls"
    run.start(rank, delay * run.call_seconds)
    return lambda finding: list(finding["ranks"]) == [rank]


def slow_link(run: Run) -> Verdict:
    link, share = run.link(*run.stage.throttles), run.random.uniform(0.1, 0.5)
    run.planted = f"{' > '.join(link)} at {share:.0%}"
    run.call_seconds /= 2
    run.start()
    run.stack.enter_context(run.stage.throttled(link, share))
    names = {" > ".join(link), " - ".join(link), " - ".join(reversed(link))}
    return lambda finding: len(finding["links"]) == 1 and finding["links"][0] in names


def lossy_link(run: Run) -> Verdict:
    link, loss = run.link("from", "to", "trunk"), run.random.uniform(0.02, 0.05)
    run.planted = f"{' > '.join(link)} loses {loss:.1%}"
    run.start()
    run.stack.enter_context(run.stage.lossy(link, loss))
    return lambda finding: list(finding["links"]) == [" > ".join(link)]


def shared_link(run: Run) -> Verdict:
    """Beside the rival is a job that seldom sends, and is not to blame."""
    has_trunks = ("leaf1", "spine1") in run.stage.interfaces
    hosts = RIVAL_HOSTS if has_trunks and run.number % 4 < 2 else (run.host, RIVAL_HOSTS[0])
    priority = run.random.randrange(2)
    run.planted = f"a rival on {' and '.join(hosts)} with priority {priority}"
    run.start()
    run.start_rival("quiet", RIVAL_HOSTS, quiet=True)
    run.start_rival("rival", hosts, priority=priority)
    return lambda finding: list(finding["jobs"]) == ["rival"]


def slots(run: Run) -> Verdict:
    """The rival shares no link. One of its hosts is slow, so its sums wait in their slots."""
    priority = run.random.randrange(1, 10)
    run.planted = f"a rival with priority {priority}"
    run.start()
    run.start_rival("rival", RIVAL_HOSTS, priority=priority)
    run.stack.enter_context(run.stage.throttled((RIVAL_HOSTS[0], "s1"), 0.3))
    return lambda finding: list(finding["jobs"]) == ["rival"]


def busy_processor(run: Run) -> Verdict:
    rivals = run.random.randint(3, 6)
    run.planted = f"{rivals} programs beside {run.host}"
    workers = run.start(sleep=0, work=run.call_seconds / 8)
    on_host = [worker for worker, host in zip(workers, run.hosts, strict=True) if host == run.host]
    run.stack.enter_context(stages.crowded(on_host, rivals))
    return lambda finding: list(finding["hosts"]) == [run.host]


def small_calls(run: Run) -> Verdict:
    values = run.random.choice([4, 32, 256])
    run.planted = f"{4 * values} bytes"
    run.start(values=values, sleep=run.random.uniform(0.001, 0.005))
    return blames_nobody


PLANTS = {
    plant.__name__: plant
    for plant in (
        *(healthy, late_rank, slow_link, lossy_link),
        *(shared_link, busy_processor, small_calls, slots),
    )
}


def count(stage: stages.Stage, name: str, options: argparse.Namespace) -> int:
    named = 0
    for number in range(options.runs):
        with ExitStack() as stack:
            run = Run(stage, stack, number, f"{options.seed} {name} {number}")
            is_culprit = PLANTS[name](run)
            time.sleep(SETTLING_SECONDS)
            explanation = stage.ask("watched", options.duration)
        first = explanation["findings"][0]
        is_right = first["cause"] == ("none" if name == "healthy" else name) and is_culprit(first)
        named += is_right
        if options.verbose or not is_right:
            print(f"  {'found' if is_right else 'MISSED'} {run.planted}: {json.dumps(explanation)}")
    return named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", nargs="*", metavar="CAUSE", help=", ".join(PLANTS))
    parser.add_argument("--network", choices=["embedded", "bmv2", "routed"], default="embedded")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--duration", type=float, default=3.0, help="the seconds to watch each job")
    parser.add_argument("--verbose", action="store_true", help="print every explanation")
    options = parser.parse_args()
    if unknown := set(options.causes) - PLANTS.keys():
        parser.error(f"no such cause: {', '.join(unknown)}")
    names = options.causes or list(PLANTS)
    rate = 2 * 10**7 if options.network == "bmv2" else 10**8
    usual = [name for name in names if name != "slots"]
    if options.network == "routed":
        parts = [(stages.routed(rate), usual)]
    else:
        parts = [
            (stages.cabled(options.network, rate, "leafspine:1,2,3"), usual),
            (
                stages.cabled(options.network, rate, "star:6", slots=8),
                ["slots"] * ("slots" in names),
            ),
        ]
    for network, chosen in (part for part in parts if part[1]):
        with network as stage:
            for name in chosen:
                print(f"{name}: {count(stage, name, options)} of {options.runs}", flush=True)


if __name__ == "__main__":
    main()
