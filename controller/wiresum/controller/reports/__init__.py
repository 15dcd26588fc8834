"""What `Client` returns: frozen dataclasses, which `dataclasses.asdict` turns into plain data.

    Fabric        the switches, the hosts and the faulty links
    JobStatus     a job and its ranks
    Tree          where a job is summed, and the traffic that this gives each link
    JobCounters   what each switch did with a job's packets
    Pool          a switch's slots, and each job's share of them
    LiveSlot      a partial sum that waits in a switch
    LinkLoad      what a link has carried
    Event         something that happened, such as a preemption
    RankLoss      the packets that a rank's link has lately lost
    Explanation   what limits a job's speed

Each class is generated from the message of its name in `wiresum/rpc/controller.proto`, so a new
field is added there alone. Later versions may add fields.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from wiresum.controller.reports.classes_pb2 import *  # noqa: F403
from wiresum.controller.reports.classes_pb2 import LinkLoad
from wiresum.controller.reports.classes_pb2 import __all__ as __all__


def bytes_between(loads: Iterable[LinkLoad]) -> Counter[tuple[str, str]]:
    """The bytes sent, by source and target, with parallel cables added together."""
    sent: Counter[tuple[str, str]] = Counter()
    for load in loads:
        sent[load.source, load.target] += load.bytes
    return sent


def rates_between(loads: Sequence[LinkLoad]) -> dict[tuple[str, str], int]:
    """The stated rates, likewise. They leave out neighbours between which any cable has none."""
    rates: Counter[tuple[str, str]] = Counter()
    for load in loads:
        rates[load.source, load.target] += load.rate or 0
    unrated = {(load.source, load.target) for load in loads if not load.rate}
    return {ends: rate for ends, rate in rates.items() if ends not in unrated}
