import shlex
from dataclasses import replace

from wiresum.cli.options import FabricFlags, Json, Metrics, with_fabric_flags


@with_fabric_flags
def up(flags: FabricFlags, metrics: Metrics = None, json: Json = False) -> None:
    """Start a testbed that lasts until 'wiresum down'.

    Returns once the testbed is ready. Set WIRESUM_CONTROLLER to the address that it prints, and
    'wiresum run' starts its workers there.

    \b
    Example:
      wiresum up --topology fattree:4 --rate 100mbit
    """
    from wiresum import testbed
    from wiresum.cli import output
    from wiresum.cli.progress import progress

    options = replace(flags.options(), metrics=metrics)
    with progress(logs=False) as announce:
        announce("Starting the fabric")
        address = testbed.up(options)
    if json:
        output.show_json(switch=options.switch, controller=address, fabric=options.fabric)
    else:
        print(f"A {options.fabric} fabric is up, on {output.name_switch(options.switch)}.")
        print(f"export WIRESUM_CONTROLLER={shlex.quote(address)}")
