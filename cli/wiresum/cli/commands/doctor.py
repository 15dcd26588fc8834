import sys
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import Json
from wiresum.common import launchers

if TYPE_CHECKING:
    from wiresum.testbed.checkup.diagnosis import Report

_LONGEST_TIMEOUT = 86400


def doctor(
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="Under a launcher, how long to wait for the ranks."),
    ] = 60.0,
    json: Json = False,
) -> None:
    """Check this machine or, under a launcher, the network between its machines.

    Alone, it says how to get whatever a fabric or a switch lacks here. The default fabric needs
    neither Mininet, BMv2 nor p4c, so their absence is not a failure.

    Under torchrun, mpirun or srun it checks every path between the ranks' machines and to the
    servers, and fails if one is of no use to a job. Rank 0 prints the report.

    \b
    Example:
      wiresum doctor
      mpirun --host node1,node2 wiresum doctor
    """
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT}, not {timeout}")
    if launchers.has_other_ranks():
        _check_network(timeout, json)
    else:
        _check_machine(json)


def _check_machine(json: bool) -> None:
    from rich.text import Text

    from wiresum.cli import output
    from wiresum.testbed import run_checks

    checks = run_checks()
    if json:
        output.show_json(checks=checks)
        return
    output.show("The default fabric, local with the embedded switch, needs none of these.")
    for purpose, group in groupby(checks, key=lambda check: check.needed_for):
        output.show("", output.heading(f"For {purpose}"))
        for check in group:
            verdict = ("ok     ", "green") if check.ok else ("missing", "bold red")
            output.show(Text.assemble(verdict, f"  {check.name}: {check.detail}"))
            if not check.ok:
                output.show(f"         {check.remedy}")


def _check_network(timeout: float, json: bool) -> None:
    from wiresum.cli import output
    from wiresum.testbed.checkup.survey import survey

    def show_json(report: "Report") -> None:
        output.show_json(ok=report.ok, **vars(report))

    is_ok, elsewhere = survey(timeout, show_json if json else _show_report)
    if not is_ok:
        if elsewhere:
            print(f"wiresum: a check failed; see the report on {elsewhere}", file=sys.stderr)
        raise typer.Exit(1)


def _show_report(report: "Report") -> None:
    from rich.text import Text

    from wiresum.cli import output
    from wiresum.common.files import printable
    from wiresum.testbed.checkup.diagnosis import FULL_SPEED

    ranks = output.plural(sum(len(machine.ranks) for machine in report.machines), "rank")
    output.show(output.heading(f"{ranks} on {output.plural(len(report.machines), 'machine')}"))
    for check in report.checks:
        verdict = ("slow  ", "yellow") if check.needed_for == FULL_SPEED else ("FAILED", "bold red")
        verdict = ("ok    ", "green") if check.ok else verdict
        output.show(Text.assemble(verdict, printable(f"  {check.name}: {check.detail}")))
        if not check.ok:
            output.show(f"        {check.remedy}")
    sys.stdout.flush()
