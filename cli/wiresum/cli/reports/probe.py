"""What `wiresum probe` prints."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.table import Table

from wiresum.cli import output
from wiresum.probe.inference import FULL
from wiresum.probe.meter import Spread
from wiresum.probe.survey import Path, Survey


def describe(survey: Survey, switch: str | None) -> Iterator[RenderableType]:
    where = f" on {output.name_switch(switch)}" if switch else ""
    yield output.heading(
        f"Probed {len(survey.hosts)} hosts",
        f"in {survey.seconds:.0f} s{where}, sending {output.format_bytes(survey.bytes_sent)}",
    )
    yield ""
    yield output.heading("Rate", "in Mbit/s from row to column: median ± half the 10-90% range")
    yield _matrix(survey, lambda path: _cell(path.rate, 1e-6))
    yield ""
    yield output.heading("Latency", "in ms, half a round trip")
    yield _matrix(survey, lambda path: _cell(path.latency, 1e3))
    yield ""
    yield output.heading("Shared links", "" if survey.shared else "none found beyond hosts' own")
    for link in survey.shared:
        yield (
            f"{', '.join(link.senders)} -> {', '.join(link.receivers)}: {_mbit(link.rate)} for "
            f"{link.pairs} pairs at once, which get {_mbit(link.rate_apart)} one by one"
        )
    if not survey.complete:
        yield "The search stopped at the limit on traffic, so there may be more: raise --traffic."
    worst = min(survey.pairs, key=lambda path: path.rate.median / path.modelled_rate)
    if worst.rate.median < FULL * worst.modelled_rate:
        yield (
            f"The inferred links do not explain every pair: {worst.source} to {worst.target} got "
            f"{_mbit(worst.rate.median)}, and they allow {_mbit(worst.modelled_rate)}."
        )


def _matrix(survey: Survey, cell: Callable[[Path], str]) -> Table:
    cells = {(path.source, path.target): cell(path) for path in survey.pairs}
    rows = [[a, *(cells.get((a, b), "-") for b in survey.hosts)] for a in survey.hosts]
    return output.table([""], survey.hosts, rows)


def _cell(spread: Spread, scale: float) -> str:
    median, half = spread.median * scale, (spread.high - spread.low) / 2 * scale
    places = 0 if median >= 20 else 1 if median >= 0.5 else 2
    return f"{median:.{places}f}±{half:.{places}f}"


def _mbit(rate: float) -> str:
    return f"{rate / 1e6:,.1f} Mbit/s"
