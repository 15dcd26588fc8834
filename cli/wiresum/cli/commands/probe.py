import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from wiresum import InputError
from wiresum.cli.files import require_writable, write_file
from wiresum.cli.options import (
    FabricFlags,
    Json,
    file_option,
    host_names,
    hosts_option,
    plot_option,
    size_option,
    time_option,
    with_fabric_flags,
    workers_option,
)

if TYPE_CHECKING:
    from wiresum.controller.topology import Topology
    from wiresum.probe.survey import Settings, Survey
    from wiresum.testbed import Job


@with_fabric_flags
def probe(
    flags: FabricFlags,
    workers: Annotated[
        int | None, workers_option("The number of workers. [default: one on each host]", least=2)
    ] = None,
    hosts: Annotated[str | None, hosts_option("The hosts to probe.", "all")] = None,
    duration: Annotated[float | None, time_option("Of each transfer. [default: 300ms]")] = None,
    traffic: Annotated[
        int | None, size_option("The most to send in all. [default: 128MB for each ordered pair]")
    ] = None,
    output: Annotated[Path, file_option("Where the topology goes.", "--output", "-o")] = Path(
        "probed.yaml"
    ),
    plot: Annotated[Path | None, plot_option("the matrices")] = None,
    json: Json = False,
) -> None:
    """Measure each pair's latency and rate, find shared links, and write a topology for 'plan'.

    Under torchrun, mpirun, srun or 'wiresum run', each process is one worker. Otherwise workers are
    started on the fabric that WIRESUM_CONTROLLER names, else on a throwaway one.

    \b
    Example:
      wiresum probe --topology leafspine:1,2,2 --rate 20mbit --plot matrix.png
      srun --ntasks-per-node 1 wiresum probe --output cluster.yaml
    """
    from wiresum.cli.output import show, show_json
    from wiresum.cli.progress import progress
    from wiresum.cli.reports.probe import describe
    from wiresum.common import launchers
    from wiresum.joining import join_probe
    from wiresum.probe.graph_file import graph_file
    from wiresum.probe.heatmap import draw_matrices
    from wiresum.probe.survey import Settings

    settings = Settings(Settings.duration if duration is None else duration, traffic)
    rank = os.environ.get(launchers.detect().rank)
    if rank and (flags.given() or workers or hosts):
        raise InputError("a launcher started this worker: leave out -n, --hosts and fabric options")
    if rank in (None, "", "0"):
        require_writable([output, plot], [Path(flags.topology or "")], plot)
    with progress() as announce:
        if not rank:
            survey, switch = _on_testbed(flags, settings, workers, hosts, announce)
        elif found := join_probe(settings, announce):
            survey, switch = found, None
        else:
            return
    write_file(output, graph_file(survey, output.suffix).encode())
    if plot:
        draw_matrices(survey, plot)
    files = [str(path) for path in (output, plot) if path]
    if json:
        show_json(switch=switch, **vars(survey), files=files)
    else:
        show(*describe(survey, switch), "", f"Wrote {', '.join(files)}")


def _on_testbed(
    flags: FabricFlags,
    settings: "Settings",
    workers: int | None,
    hosts: str | None,
    announce: Callable[[str], None],
) -> tuple["Survey", str | None]:
    from wiresum.cli.connection import testbed_for
    from wiresum.testbed.jobs.probe import probe_job, run_probe

    names = host_names(hosts)
    size = workers or len(names or ())

    def job_on(topology: "Topology") -> "Job":
        return probe_job(settings, size or len(topology.hosts), names)

    def check(topology: "Topology") -> None:
        job_on(topology).check_fits(topology)

    with testbed_for(flags, size, check, announce) as fabric:
        announce("Starting the workers")
        return run_probe(fabric, job_on(fabric.topology), announce), fabric.switch
