import os

from wiresum.cli.options import Json


def down(json: Json = False) -> None:
    """Stop the testbed that 'wiresum up' started.

    With several testbeds, WIRESUM_CONTROLLER says which.

    \b
    Example:
      wiresum down
    """
    from wiresum import testbed
    from wiresum.cli import output
    from wiresum.cli.connection import locating_controller

    with locating_controller():
        address = testbed.find_controller()
        switch = testbed.down(address)
    if json:
        output.show_json(switch=switch, controller=address)
    else:
        print(f"The fabric at {address}, on {output.name_switch(switch)}, is down.")
        if os.environ.get("WIRESUM_CONTROLLER"):
            print("unset WIRESUM_CONTROLLER")
