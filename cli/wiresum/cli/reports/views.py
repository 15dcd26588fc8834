"""Drawings of the controller's reports, shared by the inspecting commands and the demo."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from wiresum.cli.output import format_bytes, format_count, heading, table
from wiresum.common.failures import name_ranks
from wiresum.controller import reports

_EVENT_STYLES = {"failure": "bold red", "preemption": "yellow", "recovery": "green"}


def draw_pools(pools: Sequence[reports.Pool]) -> Table:
    def row(pool: reports.Pool) -> list[str]:
        held = format_count(pool.held) if pool.ready else "not ready"
        memory = map(format_bytes, (pool.slot_bytes, pool.ticket_bytes))
        return [pool.switch, format_count(pool.slots), held, *memory]

    figures = ["slots", "held", "slot memory", "ticket memory"]
    return table([_noun(pools)], figures, map(row, pools))


def draw_usage(usages: Sequence[reports.Usage]) -> Table:
    def row(usage: reports.Usage) -> list[str]:
        standing = (usage.priority, usage.guarantee, usage.held)
        share = "-" if usage.share_in_switch is None else f"{usage.share_in_switch:.0%}"
        evictions = (usage.counters["evictions_made"], usage.counters["evictions_suffered"])
        figures = [*map(format_count, standing), share, *map(format_count, evictions)]
        return [usage.switch, usage.job, *figures]

    figures = ["priority", "guarantee", "held", "summed", "evicted", "suffered"]
    return table([_noun(usages), "job"], figures, map(row, usages))


def _noun(rows: Sequence[reports.Pool | reports.Usage]) -> str:
    return "server" if rows and all(row.kind == "server" for row in rows) else "switch"


def draw_live_slots(slots: Iterable[reports.LiveSlot]) -> Table:
    def row(slot: reports.LiveSlot) -> list[str]:
        waiting = name_ranks(slot.waiting_for)
        return [slot.switch, slot.job, waiting, str(slot.index), format_count(slot.sequence)]

    return table(["switch", "job", "waits for"], ["slot", "chunk"], map(row, slots))


def draw_jobs(jobs: Sequence[reports.JobStatus]) -> Group:
    is_routed = any(job.window and not job.root for job in jobs)

    def row(job: reports.JobStatus) -> list[str]:
        live = f"{sum(rank.state == 'live' for rank in job.ranks)}/{job.size}"
        figures = map(format_count, (job.priority, job.window, job.slots))
        words = [
            job.name,
            job.state,
            job.algorithm or "-",
            *([] if is_routed else [job.root or "-"]),
        ]
        spread = [format_count(job.sites or None), str(len(job.servers))] if is_routed else []
        return [*words, live, *spread, *figures, f"{job.age_seconds:.0f} s"]

    notes = [f"{j.name} sums on the hosts: {j.why_on_hosts}." for j in jobs if j.why_on_hosts]
    notes += [f"{job.name} has silent ranks: {ranks}." for job in jobs if (ranks := _silent(job))]
    notes += [f"{job.name}: {job.straggling}." for job in jobs if job.straggling]
    notes += [f"{job.name}: {_explain(choice)}." for job in jobs for choice in job.choices]
    words = ["job", "state", "algorithm", *["root"] * (not is_routed)]
    figures = ["live", *["sites", "servers"] * is_routed, "priority", "window", "slots", "age"]
    return Group(table(words, figures, map(row, jobs)), *notes)


def _silent(job: reports.JobStatus) -> str:
    return name_ranks([rank.rank for rank in job.ranks if rank.state == "expired"])


def _explain(choice: reports.Choice) -> str:
    root = "" if choice.root is None else f" with root {choice.root}"
    fastest_first = sorted(choice.predicted_seconds.items(), key=lambda item: item[1])
    facts = [f"{name} {seconds:.3g} s" for name, seconds in fastest_first]
    facts += [f"no plan: {choice.problem}"] if choice.problem else []
    call = f"{choice.collective} of {format_bytes(choice.size)}{root}"
    return f"{call} by {choice.algorithm} ({', '.join(facts)})"


def draw_event(event: reports.Event) -> Text:
    when = datetime.fromtimestamp(event.time).strftime("%b %d %H:%M:%S")
    kind = (f"  {event.kind:10}  ", _EVENT_STYLES.get(event.kind, ""))
    return Text.assemble((when, "dim"), kind, event.message)


def draw_explanation(explanation: reports.Explanation) -> Group:
    parts: list[RenderableType] = []
    for finding in explanation.findings:
        rows = [["" if n else "Evidence", fact] for n, fact in enumerate(finding.evidence)]
        if finding.speedup:
            rows.append(["Could be", f"Up to {finding.speedup:.2f} times as fast."])
        rows += [["To do", finding.advice]] * bool(finding.advice)
        parts += [heading(f"\n{finding.summary}"), _labelled(rows)]
    if explanation.unknown:
        parts += ["", _labelled(["Not known", fact] for fact in explanation.unknown)]
    return Group(*parts)


def _labelled(rows: Iterable[Sequence[str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", min_width=9, no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid
