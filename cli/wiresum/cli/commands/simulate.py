from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import (
    Congestion,
    Json,
    Memory,
    Slots,
    file_option,
    names,
    plot_option,
    warn_of_stale_program,
)

if TYPE_CHECKING:
    from wiresum.testbed.simulator.workload import Workload


def simulate(
    workload: Annotated[Path, typer.Argument(metavar="FILE", help="The workload, YAML or JSON.")],
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,...",
            help="The policies to compare, or all, which adds atp and switchml. "
            "[default: static,fcfs,preemptive, or preemptive with --congestion]",
        ),
    ] = None,
    congestion: Congestion = None,
    memory: Memory = None,
    slots: Slots = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...",
            help="Try each value for a key of the file or of its jobs, such as workers=2,4,8. "
            "jobs=2,4,8 sets their number. Repeat it for every combination.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, max=2**62, help="The first seed.")] = 0,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**6, help="How many seeds to average over.")
    ] = 1,
    plot: Annotated[Path | None, plot_option("the comparison")] = None,
    csv: Annotated[Path | None, file_option("Write a row for each result as CSV.")] = None,
    json: Json = False,
) -> None:
    """Simulate a workload under several scheduling policies or congestion controls.

    The real engine, P4 program and controller logic run in virtual time. --memory or --slots
    replaces the file's value, or its list of values.

    \b
    Example:
      wiresum simulate examples/workloads/urgent.yaml --seeds 5 --plot urgent.svg
      wiresum simulate examples/workloads/turns.yaml --congestion reno,mlcc --plot turns.svg
      wiresum simulate examples/workloads/arrivals.yaml --sweep jobs=3,6,12 --csv jobs.csv
    """
    from wiresum.cli import output
    from wiresum.cli.progress import progress
    from wiresum.cli.reports import simulation
    from wiresum.common.congestion import CONTROLS, DEFAULT_CONTROL
    from wiresum.common.plots import check_can_plot
    from wiresum.controller.policies import BASELINES, BUILT_IN, DEFAULT_POLICY
    from wiresum.testbed.simulator.workload import Setting
    from wiresum.testbed.simulator.workload.comparison import compare_cases
    from wiresum.testbed.simulator.workload.plot import plot as draw
    from wiresum.testbed.simulator.workload.spreadsheet import check_can_write, write_csv
    from wiresum.testbed.simulator.workload.sweeps import load_sweep

    if plot:
        check_can_plot(plot)
    if csv:
        check_can_write(csv, workload)
    warn_of_stale_program()
    workloads = load_sweep(workload, sweep or ())
    controls = names("--congestion", congestion or DEFAULT_CONTROL, CONTROLS)
    if policy == "all":
        policy = ",".join(BUILT_IN | BASELINES)
    policies = names("--policy", policy or (DEFAULT_POLICY if congestion else ",".join(BUILT_IN)))
    cases = [
        (loaded, Setting(name, *limit, control))
        for loaded in workloads
        for limit in _limits(loaded, memory, slots)
        for name in policies
        for control in controls
    ]
    with progress() as on_step:
        summaries = compare_cases(cases, range(seed, seed + seeds), on_step)
    where = "" if "topology" in workloads[0].swept else f" on {workloads[0].file.topology}"
    title = f"{workload.name}{where}, {output.plural(seeds, 'seed')}"
    # A reader that closes the pipe early must not cost the results.
    if csv:
        write_csv(summaries, csv)
    if json:
        output.show_json(switch="simulated", first_seed=seed, seeds=seeds, results=summaries)
    else:
        output.show(output.heading("Simulated:", title), *simulation.draw(summaries))
    if plot:
        draw(summaries, f"Simulated: {title}", plot)


def _limits(
    workload: "Workload", memory: int | None, slots: int | None
) -> list[tuple[int | None, int | None]]:
    """Each pair of memory and slots to try. A flag replaces the file's."""
    from wiresum.testbed.simulator.workload.sweeps import POOL_KEYS

    if memory is None and slots is None:
        limits: list[tuple[int | None, int | None]] = [
            (size, None) for size in workload.file.memory
        ]
        limits += [(None, count) for count in workload.file.slots]
        return limits or [(None, None)]
    if swept := POOL_KEYS & workload.swept.keys():
        raise InputError(f"--sweep {min(swept)} cannot go with --memory or --slots")
    return [(memory, slots)]
