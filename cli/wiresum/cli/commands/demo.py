from wiresum import Error
from wiresum.cli.options import FabricFlags, Json, with_fabric_flags


@with_fabric_flags
def demo(flags: FabricFlags, json: Json = False) -> None:
    """Sum real gradients in switches, check them and show how.

    Starts a fabric, trains a small network on up to eight workers, shows the tree, the slots and
    the bytes on each link, lets an urgent job take a link and slots from others, and cleans up.

    \b
    Example:
      wiresum demo --topology fattree:4 --slots 32 --loss 0.001
    """
    from wiresum.cli import output
    from wiresum.cli.demo.report import describe
    from wiresum.cli.demo.run import run_demo
    from wiresum.cli.progress import progress

    options = flags.options()
    with progress(logs=False) as announce:
        outcome = run_demo(options, announce)
    if json:
        output.show_json(switch=options.switch, **vars(outcome))
    else:
        output.show(*describe(outcome, options.switch))
    if not outcome.within_bound:
        raise Error("a sum is further from the float64 sum than the error bound allows")
    if not outcome.same_bits:
        raise Error("the ranks got different bits")
    if not outcome.contest.sums_right:
        raise Error("a job that competed with others got a wrong sum")
