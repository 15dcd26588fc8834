from itertools import groupby

from wiresum.cli.options import Json


def doctor(json: Json = False) -> None:
    """Check what this machine has for each fabric and switch.

    Says how to get whatever is missing. The default fabric needs neither Mininet, BMv2 nor p4c,
    so their absence is not a failure.

    \b
    Example:
      wiresum doctor
    """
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
