"""An urgent job and a background job on one switch with too few slots for both."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from wiresum.cli.demo.jobs import run_module
from wiresum.controller import reports
from wiresum.controller.client import Client
from wiresum.testbed import FabricOptions, start_fabric

SLOTS = 4
_JOBS = {"background": (("h1", "h2"), 0), "urgent": (("h3", "h4"), 9)}
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Contest:
    sums_right: bool
    usage: list[reports.Usage]
    preemptions: list[reports.Event]


def run_contest(options: FabricOptions) -> Contest:
    options = replace(options, topology="star:4", memory=None, slots=SLOTS)
    with (
        ThreadPoolExecutor() as threads,
        start_fabric(options) as fabric,
        Client(fabric.controller) as client,
    ):
        stop_file = fabric.directory / "stop"
        runs = [
            threads.submit(run_module, fabric, name, hosts, "contender", str(stop_file), priority)
            for name, (hosts, priority) in _JOBS.items()
        ]
        while not _preemptions(client) and not any(run.done() for run in runs):
            time.sleep(_POLL_SECONDS)
        stop_file.touch()
        return Contest(
            sums_right={line for run in runs for line in run.result()} == {"True"},
            usage=[usage for name in _JOBS for usage in client.counters(name).switches],
            preemptions=_preemptions(client),
        )


def _preemptions(client: Client) -> list[reports.Event]:
    return [event for event in client.events() if event.victim == "background"]
