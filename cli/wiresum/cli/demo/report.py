"""The demo's outcome, laid out for 80 columns."""

import sys

from rich.console import RenderableType
from rich.text import Text

from wiresum.cli.demo.contest import RAISED, RAISED_PRIORITY, SLOTS, URGENT, Contest
from wiresum.cli.demo.run import Outcome
from wiresum.cli.output import format_bytes, heading, name_switch, plural, table
from wiresum.cli.reports import views
from wiresum.cli.reports.trees.text import draw_trees

_BAR_WIDTH = 20


def describe(outcome: Outcome, switch: str) -> list[RenderableType]:
    idle = not any(usage.counters["taken"] for usage in outcome.usage)
    used = {node.switch for node in outcome.tree.nodes}
    return [
        *_training(outcome, switch),
        "",
        heading("Tree", "(sums go up, results are multicast down)"),
        draw_trees(outcome.tree),
        "",
        heading("Slots", "(after the job; packet counts are read from the switches)"),
        views.draw_pools([pool for pool in outcome.pools if pool.switch in used]),
        "",
        "No slot was used: with so few slots or workers, the hosts do the summing."
        if idle
        else views.draw_usage(outcome.usage),
        "",
        *_links(outcome),
        "",
        *_contest(outcome.contest),
    ]


def _training(outcome: Outcome, switch: str) -> list[RenderableType]:
    first = outcome.ranks[0]
    worst = max(rank.worst_share_of_bound for rank in outcome.ranks)
    chunks = first.chunks_in_switch + first.chunks_on_host
    return [
        heading("Training", f"on a {outcome.fabric} fabric with {name_switch(switch)}"),
        f"{plural(len(outcome.ranks), 'worker')}, {plural(outcome.steps, 'step')}, "
        f"{format_bytes(outcome.gradient_bytes)} of gradients each a step; "
        f"loss {first.losses[0]:.2f} to {first.losses[-1]:.2f}",
        f"{first.chunks_in_switch:,} of {plural(chunks, 'chunk')} summed in switches, "
        f"{first.chunks_on_host:,} on hosts; "
        f"{plural(sum(rank.retransmits for rank in outcome.ranks), 'retransmission')}",
        _verdict(
            outcome.within_bound,
            f"every sum matches a float64 sum (worst error: {worst:.0%} of the bound)",
        ),
        _verdict(outcome.same_bits, f"every rank got the same bits (SHA-256 {first.sha256[:16]})"),
    ]


def _contest(contest: Contest) -> list[RenderableType]:
    def bar(speed: float, name: str, first: str) -> Text:
        style = "green" if name == first else "yellow"
        return _bar(f"{speed / 1e6:3.0f}", speed / contest.uplink_rate, style)

    rows: list[list[RenderableType]] = [
        [name, bar(speed, name, URGENT), bar(contest.speeds_after_raise[name], name, RAISED)]
        for name, speed in contest.speeds_together.items()
    ]
    kept = contest.speeds_together[URGENT] / max(1, contest.speed_alone)
    uplink = f"{contest.uplink_rate / 1e6:g} Mbit/s"
    raising = f"wiresum priority {RAISED} {RAISED_PRIORITY}"
    return [
        heading("Priorities", f"(three jobs share an uplink of {uplink})"),
        table(["job", "Mbit/s summed", f"after `{raising}`"], [], rows),
        f"Beside the others, {URGENT} kept {kept:.0%} of the "
        f"{contest.speed_alone / 1e6:.0f} Mbit/s that it sums alone.",
        *(f"With only {SLOTS} slots, {event.message}." for event in contest.preemptions[:1]),
        _verdict(contest.sums_right, "every sum of these jobs is exact"),
    ]


def _bar(figure: str, share: float, style: str) -> Text:
    block = "━" if sys.stdout.encoding.startswith("utf") else "="
    return Text.assemble(f"{figure} ", (block * round(_BAR_WIDTH * share), style))


def _verdict(passed: bool, claim: str) -> Text:
    return Text.assemble(("ok", "bold green") if passed else ("FAILED", "bold red"), f"  {claim}")


def _links(outcome: Outcome) -> list[RenderableType]:
    measured = [
        max(link.measured_bytes_from_a, link.measured_bytes_from_b) for link in outcome.links
    ]
    computed = [link.computed_server_bytes_each_way for link in outcome.links]
    longest = max(1, *measured, *computed)

    def bar(count: int, style: str) -> Text:
        return _bar(f"{format_bytes(count):>8}", count / longest, style)

    rows: list[list[RenderableType]] = [
        [f"{link.a} - {link.b}", bar(ours, "green"), bar(theirs, "yellow")]
        for link, ours, theirs in zip(outcome.links, measured, computed, strict=True)
    ]
    rows.append(
        [Text("busiest", "bold"), bar(max(measured), "green"), bar(max(computed), "yellow")]
    )
    return [
        heading("Bytes on each link", "(in its busier direction)"),
        table(["link", "wiresum (measured)", "parameter server (computed)"], [], rows),
        Text(
            "Measured: whole frames, from the switches' port counters.\n"
            f"Computed: payload alone, for a server on {outcome.server_host} beside rank 0.",
            "dim",
        ),
    ]
