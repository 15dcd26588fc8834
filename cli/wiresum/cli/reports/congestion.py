"""`wiresum bench --congestion`: jobs that share a link, under each control."""

from pathlib import Path

from wiresum.bench.congestion import (
    SETTLING_ITERATIONS,
    ControlResult,
    SharedLink,
    time_controls,
    two_racks,
)
from wiresum.cli import output
from wiresum.cli.options import FabricFlags, names
from wiresum.cli.progress import progress
from wiresum.common.congestion import CONTROLS
from wiresum.testbed.rate_plot import draw_rates

_DEFAULT_RATE = 100 * 10**6


def compare_controls(
    flags: FabricFlags, sharing: SharedLink, congestion: str, plot: Path | None, json: bool
) -> None:
    controls = names("--congestion", congestion, CONTROLS)
    racks = two_racks(sharing.jobs, flags.rate or _DEFAULT_RATE)
    options = flags.options(topology=racks, rate=_DEFAULT_RATE)
    with progress() as announce:
        results = time_controls(options, sharing, controls, announce)
    where = flags.topology or "one uplink"
    title = (
        f"{sharing.jobs} jobs of {output.format_bytes(sharing.size)} on {where} "
        f"with {output.name_switch(options.switch)}"
    )
    if json:
        rows = [{**vars(result), "rates": result.rates._asdict()} for result in results]
        output.show_json(switch=options.switch, jobs=sharing.jobs, size=sharing.size, results=rows)
    else:
        alone, compute = results[0].alone_seconds, results[0].compute_seconds
        figures = ["mean", "99th percentile", "marks", "retransmits"]
        output.show(
            output.heading(f"Iterations {SETTLING_ITERATIONS + 1} to {sharing.iterations}:", title),
            output.table(["control"], figures, map(_row, results)),
            f"Alone, an iteration takes {output.format_seconds(alone)}, "
            f"of which {output.format_seconds(compute)} is computation.",
        )
    if plot:
        draw_rates([result.rates for result in results], title, plot)


def _row(result: ControlResult) -> list[str]:
    times = map(output.format_seconds, (result.mean_seconds, result.p99_seconds))
    return [result.congestion, *times, f"{result.marks:,}", f"{result.retransmits:,}"]
