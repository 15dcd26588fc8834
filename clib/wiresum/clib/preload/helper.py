"""The C library's helper process, for ranks that meet through the program's MPI.

While it joins, it converses with native/world.c, whose requests each have `words`. A reply that is
JSON is this rank's part in a meeting. Rank 0 then hears each rank's words in turn and replies to
the last with its answer, which all ranks hear. The reply after the last meeting gives the rules.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wiresum
from wiresum.clib.helper import Channel, main, read_options

if TYPE_CHECKING:
    from wiresum.joining import Party


def _join(channel: Channel, options: dict[str, Any]) -> "wiresum.Communicator":
    from wiresum.common.mpi_rules import new_job_name
    from wiresum.joining import Party, meet, named_or_private

    def meeting(party: "Party", words: str, answer: Callable[[list[str | None]], str]) -> str:
        heard = [channel.converse(words)]
        if party.rank != 0:
            return json.dumps(heard[0])
        heard += [channel.converse("") for _ in range(party.size - 1)]
        return json.dumps(channel.converse(answer([json.dumps(each) for each in heard])))

    channel.converse("")
    party = Party(new_job_name(), options["rank"], options["size"], options["timeout"])
    chosen = meet(meeting, party, None, lambda _: _settings(party))
    with named_or_private(chosen["controller"], meeting, party) as controller:
        # An exact job would keep integers from the switches too, so each call asks for itself.
        comm = wiresum.init(**options, **chosen | {"controller": controller, "exact": False})
    channel.converse(f"rules {_rules(chosen['exact'])}")
    return comm


def _settings(party: "Party") -> dict[str, Any]:
    """Rank 0's hold for all, since mpirun passes few variables on to other machines."""
    from wiresum.joining import arithmetic_of_job

    exact, lanes = arithmetic_of_job(party.size, None, None)
    if not os.environ.get("WIRESUM_EXACT", "").strip():
        exact = lanes == 32
    controller = os.environ.get("WIRESUM_CONTROLLER")
    return {"job": party.job, "controller": controller, "exact": exact, "lanes": lanes}


def _rules(exact: bool) -> str:
    """A ws_adder of native/elements.h for each wiresum_type, and within that each wiresum_op."""
    from wiresum.common.elements import BY_NAME, OPERATORS
    from wiresum.common.mpi_rules import can_reduce, switches_add

    return "".join(
        "s" if switches_add(name, op, exact) else "h" if can_reduce(name, op) else "-"
        for name in BY_NAME
        for op in OPERATORS
    )


if __name__ == "__main__":
    main(lambda channel: _join(channel, read_options(*sys.argv[1:])))
