"""`wiresum bench --congestion`: jobs that share a link, under each control."""

from pathlib import Path

from wiresum._congestion import CONTROLS
from wiresum.bench.turns import SETTLING_ITERATIONS, Contest, Outcome, run_contest
from wiresum.cli import output
from wiresum.cli.options import FabricFlags, names
from wiresum.cli.progress import progress
from wiresum.testbed.rate_plot import draw_rates

_DEFAULT_RATE = 100 * 10**6


def compare_controls(
    flags: FabricFlags, contest: Contest, congestion: str, plot: Path | None, json: bool
) -> None:
    controls = names("--congestion", congestion, CONTROLS)
    options = flags.options(topology=f"leafspine:1,2,{contest.jobs}", rate=_DEFAULT_RATE)
    with progress() as announce:
        outcomes = run_contest(options, contest, controls, announce)
    title = (
        f"{contest.jobs} jobs of {output.format_bytes(contest.size)} on {options.topology} "
        f"with {output.name_switch(options.switch)}"
    )
    if json:
        results = [{**vars(outcome), "rates": outcome.rates._asdict()} for outcome in outcomes]
        output.show_json(
            switch=options.switch, jobs=contest.jobs, size=contest.size, results=results
        )
    else:
        alone, compute = outcomes[0].alone_seconds, outcomes[0].compute_seconds
        figures = ["mean", "99th percentile", "marks", "retransmits"]
        output.show(
            output.heading(f"Iterations {SETTLING_ITERATIONS + 1} to {contest.iterations}:", title),
            output.table(["control"], figures, map(_row, outcomes)),
            f"Alone, an iteration takes {output.format_seconds(alone)}, "
            f"of which {output.format_seconds(compute)} is computation.",
        )
    if plot:
        draw_rates([outcome.rates for outcome in outcomes], title, plot)


def _row(outcome: Outcome) -> list[str]:
    times = map(output.format_seconds, (outcome.mean_seconds, outcome.p99_seconds))
    return [outcome.congestion, *times, f"{outcome.marks:,}", f"{outcome.retransmits:,}"]
