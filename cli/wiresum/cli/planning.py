"""What `plan` and `solve` share: options, stopping early, exports, and the report."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wiresum import DeadlineError
from wiresum.cli.files import write_file
from wiresum.cli.options import file_option, plot_option
from wiresum.cli.signals import deferring_signals
from wiresum.common.files import printable
from wiresum.common.signals import Interrupted

if TYPE_CHECKING:
    from wiresum.common.schedule import Schedule
    from wiresum.planner import Graph


Solver = Annotated[
    Literal["search", "milp", "lp", "rolling"],
    typer.Option(help="The fast search, or a solver on HiGHS that starts from its plan."),
]
Cold = Annotated[bool, typer.Option("--cold", help="Run the solver without the search's plan.")]
Plot = Annotated[Path | None, plot_option("the timeline")]
Msccl = Annotated[Path | None, file_option("Write the plan as MSCCL's XML.")]
Check = Annotated[Path | None, file_option("Check this plan instead of making one.")]


@contextmanager
def finishing_early() -> Iterator[threading.Event]:
    """A first signal sets the event, and ends the command after the block. A second ends it now."""
    stop = threading.Event()
    with deferring_signals((signal.SIGINT, signal.SIGTERM), stop.set) as received:
        try:
            yield stop
        except DeadlineError:
            if not received:
                raise
    if received:
        raise Interrupted(received[0])


def export(graph: "Graph", schedule: "Schedule", plot: Path | None, msccl: Path | None) -> None:
    from wiresum.planner.msccl import selection_note, to_msccl
    from wiresum.planner.timeline import draw_timeline

    if plot:
        draw_timeline(graph, schedule, plot)
    if msccl:
        write_file(msccl, to_msccl(schedule).encode())
        print(f"wiresum: {msccl}: {selection_note(schedule)}", file=sys.stderr)


def report(
    schedule: "Schedule", files: list[Path | None], json: bool, ignored: tuple[str, ...] = ()
) -> None:
    from wiresum.cli import output

    written, epoch = [str(path) for path in files if path], schedule.model.epoch
    if json:
        output.show_json(
            solver=schedule.solver,
            predicted_seconds=schedule.predicted_seconds,
            lower_bound_seconds=schedule.lower_bound_seconds,
            gap=schedule.gap,
            epochs=schedule.epochs,
            lower_bound_epochs=schedule.lower_bound_epochs,
            epoch_seconds=epoch,
            chunk_bytes=schedule.model.chunk_bytes,
            transfers=len(schedule.transfers),
            jobs=schedule.jobs,
            files=written,
            no_effect=ignored,
        )
        return
    rows = [
        (
            job.name,
            job.collective,
            f"{len(job.hosts):,}",
            output.format_bytes(job.size),
            f"{job.weight:g}",
            output.format_seconds(job.epochs * epoch),
            output.format_seconds(job.lower_bound_epochs * epoch)
            if job.lower_bound_epochs
            else "-",
        )
        for job in schedule.jobs
    ]
    summary = f"finishes in {output.format_seconds(schedule.predicted_seconds)}"
    if schedule.lower_bound_epochs:
        bound = output.format_seconds(schedule.lower_bound_seconds)
        summary += f"; lower bound {bound}, gap {schedule.gap:.1%}"
    found = f", found by {schedule.solver}" if schedule.solver else ""
    output.show(
        output.heading("Valid plan:", summary),
        f"{output.plural(schedule.epochs, 'epoch')} of {output.format_seconds(epoch)}, "
        f"{output.plural(len(schedule.transfers), 'transfer')} in chunks of "
        f"{output.format_bytes(schedule.model.chunk_bytes)}{found}",
        "",
        output.table(("job", "collective"), ("hosts", "size", "weight", "finish", "bound"), rows),
    )
    if ignored:
        output.show("", f"No effect: {', '.join(ignored)}")
    if written:
        output.show("", f"Wrote {printable(', '.join(written))}")
