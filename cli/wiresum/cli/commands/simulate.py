from pathlib import Path
from typing import Annotated

import typer

from wiresum.cli.options import (
    Congestion,
    Json,
    Memory,
    Slots,
    names,
    plot_option,
    warn_of_stale_program,
)


def simulate(
    workload: Annotated[Path, typer.Argument(metavar="FILE", help="The workload, YAML or JSON.")],
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,...",
            help="The policies to compare. [default: all three, or preemptive with --congestion]",
        ),
    ] = None,
    congestion: Congestion = None,
    memory: Memory = None,
    slots: Slots = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, max=2**62, help="The first seed.")] = 0,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**6, help="How many seeds to average over.")
    ] = 1,
    plot: Annotated[Path | None, plot_option("the comparison")] = None,
    json: Json = False,
) -> None:
    """Simulate a workload under several scheduling policies or congestion controls.

    The real engine, P4 program and controller logic run in virtual time. --memory or --slots
    replaces the file's value, or its list of values.

    \b
    Example:
      wiresum simulate examples/workloads/urgent.yaml --seeds 5 --plot urgent.svg
      wiresum simulate examples/workloads/turns.yaml --congestion reno,mlcc --plot turns.svg
    """
    from wiresum.cli import output
    from wiresum.cli.progress import progress
    from wiresum.cli.reports import simulation
    from wiresum.common.congestion import CONTROLS, DEFAULT_CONTROL
    from wiresum.common.plots import check_can_plot
    from wiresum.controller.policies import BUILT_IN, DEFAULT_POLICY
    from wiresum.testbed.simulator.workload import Setting, compare, load_workload
    from wiresum.testbed.simulator.workload.plot import plot as draw

    if plot:
        check_can_plot(plot)
    warn_of_stale_program()
    loaded = load_workload(workload)
    limits: list[tuple[int | None, int | None]] = [(size, None) for size in loaded.file.memory]
    limits += [(None, count) for count in loaded.file.slots]
    if memory is not None or slots is not None or not limits:
        limits = [(memory, slots)]
    controls = names("--congestion", congestion or DEFAULT_CONTROL, CONTROLS)
    policies = names("--policy", policy or (DEFAULT_POLICY if congestion else ",".join(BUILT_IN)))
    settings = [
        Setting(name, *limit, control)
        for limit in limits
        for name in policies
        for control in controls
    ]
    with progress() as on_step:
        summaries = compare(loaded, settings, range(seed, seed + seeds), on_step)
    title = f"{workload.name} on {loaded.file.topology}, {output.plural(seeds, 'seed')}"
    if json:
        output.show_json(switch="simulated", first_seed=seed, seeds=seeds, results=summaries)
    else:
        output.show(output.heading("Simulated:", title), *simulation.draw(summaries))
    if plot:
        draw(summaries, f"Simulated: {title}", plot)
