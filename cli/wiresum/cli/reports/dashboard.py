"""What `wiresum top` reads and draws."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Group

from wiresum.cli.output import heading, name_switch, table
from wiresum.cli.reports import views
from wiresum.controller import reports
from wiresum.controller.client import Client

_FIRST_INTERVAL_SECONDS = 0.3
_ROWS = 5


@dataclass(frozen=True)
class LinkRate:
    source: str
    target: str
    bits_per_second: float


@dataclass(frozen=True)
class Reading:
    jobs: list[reports.JobStatus]
    pools: list[reports.Pool]
    links: list[LinkRate]  # the busiest first
    events: list[reports.Event]  # the latest few


def readings(client: Client, interval: float) -> Iterator[Reading]:
    events: deque[reports.Event] = deque(maxlen=_ROWS)
    before, then = reports.bytes_between(client.links()), time.monotonic()
    time.sleep(min(interval, _FIRST_INTERVAL_SECONDS))
    while True:
        sent, now = reports.bytes_between(client.links()), time.monotonic()
        links = [
            LinkRate(*link, 8 * count / (now - then))
            for link, count in (sent - before).most_common()
            if link in before
        ]
        before, then = sent, now
        events += client.events(after=events[-1].number if events else 0)
        yield Reading(client.jobs(), client.slots(), links, list(events))
        time.sleep(interval)


def draw(reading: Reading, switch: str) -> Group:
    usages = [usage for pool in reading.pools for usage in pool.jobs]
    notable = [pool for pool in reading.pools if pool.jobs or not pool.ready]
    calm = "Every switch is ready, and none has a job."
    if switch == "routed":
        calm = "No server has a job." if reading.pools else "No server has joined."
    rates = [
        [f"{link.source} > {link.target}", f"{link.bits_per_second / 1e6:,.1f}"]
        for link in reading.links[:_ROWS]
    ]
    return Group(
        heading("Jobs", f"on {name_switch(switch)}"),
        views.draw_jobs(reading.jobs) if reading.jobs else "None.",
        heading("\nEvents"),
        *map(views.draw_event, reading.events),
        heading("\nBusiest links"),
        table(["link"], ["Mbit/s"], rates),
        heading("\nSlots"),
        views.draw_pools(notable) if notable else calm,
        *(("", views.draw_usage(usages)) if usages else ()),
    )
