"""What `wiresum top` reads and draws."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Group, RenderableType

from wiresum import ControllerError
from wiresum.cli.output import heading, name_switch, table
from wiresum.cli.reports import views
from wiresum.controller import reports
from wiresum.controller.client import Client

_FIRST_INTERVAL_SECONDS = 0.3
_ROWS = 5
_RANK_ROWS = 8


@dataclass(frozen=True)
class LinkRate:
    source: str
    target: str
    bits_per_second: float
    rate: int | None  # as the topology states it


@dataclass(frozen=True)
class Reading:
    jobs: list[reports.JobStatus]
    pools: list[reports.Pool]
    links: list[LinkRate]  # the fullest first, and then the busiest of those without a rate
    events: list[reports.Event]  # the latest few
    losses: list[reports.RankLoss]


def readings(client: Client, interval: float) -> Iterator[Reading]:
    events: deque[reports.Event] = deque(maxlen=_ROWS)
    before, then = reports.bytes_between(client.links()), time.monotonic()
    time.sleep(min(interval, _FIRST_INTERVAL_SECONDS))
    while True:
        loads, now = client.links(), time.monotonic()
        sent, rates = reports.bytes_between(loads), reports.rates_between(loads)
        links = [
            LinkRate(*link, 8 * count / (now - then), rates.get(link))
            for link, count in (sent - before).most_common()
            if link in before
        ]
        links.sort(key=lambda link: -link.bits_per_second / link.rate if link.rate else 0)
        before, then = sent, now
        losses = []
        with suppress(ControllerError):  # The controller of an earlier release has none.
            losses = client.losses()
        events += client.events(after=events[-1].number if events else 0)
        yield Reading(client.jobs(), client.slots(), links, list(events), losses)
        time.sleep(interval)


def draw(reading: Reading, switch: str) -> Group:
    usages = [usage for pool in reading.pools for usage in pool.jobs]
    notable = [pool for pool in reading.pools if pool.jobs or not pool.ready]
    calm = "Every switch is ready, and none has a job."
    if switch == "routed":
        calm = "No server has a job." if reading.pools else "No server has joined."
    return Group(
        heading("Jobs", f"on {name_switch(switch)}"),
        views.draw_jobs(reading.jobs) if reading.jobs else "None.",
        heading("\nEvents"),
        *map(views.draw_event, reading.events),
        heading("\nBusiest links"),
        table(["link"], ["Mbit/s", "rate", "full"], map(_link_row, reading.links[:_ROWS])),
        *(_draw_losses(reading.losses) if reading.losses else ()),
        heading("\nSlots"),
        views.draw_pools(notable) if notable else calm,
        *(("", views.draw_usage(usages)) if usages else ()),
    )


def _link_row(link: LinkRate) -> list[str]:
    used, rate = link.bits_per_second, link.rate
    against = [f"{rate / 1e6:,.1f}", f"{used / rate:.0%}"] if rate else ["-", "-"]
    return [f"{link.source} > {link.target}", f"{used / 1e6:,.1f}", *against]


def _draw_losses(losses: list[reports.RankLoss]) -> list[RenderableType]:
    def row(loss: reports.RankLoss) -> list[str]:
        shares = (loss.sent, loss.received, loss.repaired)
        figures = ["-" if share is None else f"{share:.1%}" for share in shares]
        return [loss.job, str(loss.rank), loss.host, *figures]

    worst = sorted(losses, key=lambda loss: -max(loss.sent or 0, loss.received or 0))[:_RANK_ROWS]
    detail = f"the worst {len(worst)} of {len(losses):,} ranks" if len(worst) < len(losses) else ""
    figures = ["sent", "received", "repaired"]
    return [heading("\nLoss", detail), table(["job", "rank", "host"], figures, map(row, worst))]
