"""Scheduling policies decide how jobs share the slots of a switch.

A slot holds one chunk's partial sum. A chunk that gets no slot is summed on a host, so a policy
changes a job's speed and never its result. For each switch, a `Policy` gets a `Demand` for each job
and answers with a `Share`, which the switch then enforces on every packet.

    class SmallestFirst(Policy):
        def divide(self, slots, jobs):
            return [Share(priority=2048 - job.size) for job in jobs]

Name your own as `--policy MODULE:CLASS`, or register it as an entry point in `wiresum.policies`.
`Preemptive`, the default, `FirstComeFirstServed` and `Static` are built in, and so are two
baselines to compare with, `atp` and `switchml`.
"""

import re
from importlib import metadata

from wiresum import InputError
from wiresum.controller.policies.base import Demand, Policy, Share
from wiresum.controller.policies.baselines import Atp, SwitchMl
from wiresum.controller.policies.builtin import FirstComeFirstServed, Preemptive, Static

__all__ = [
    "BASELINES",
    "BUILT_IN",
    "DEFAULT_POLICY",
    "Demand",
    "FirstComeFirstServed",
    "Policy",
    "Preemptive",
    "Share",
    "Static",
    "load_policy",
]

DEFAULT_POLICY = "preemptive"
BUILT_IN: dict[str, type[Policy]] = {
    "static": Static,
    "fcfs": FirstComeFirstServed,
    "preemptive": Preemptive,
}
# These have no entry points, so that a package's own policy of the same name comes first.
BASELINES: dict[str, type[Policy]] = {"atp": Atp, "switchml": SwitchMl}
_GROUP = "wiresum.policies"


def load_policy(name: str) -> Policy:
    """Makes a built-in policy, one that an installed package registers, or `MODULE:CLASS`."""
    if name in BUILT_IN:
        return BUILT_IN[name]()
    if name in BASELINES and not metadata.entry_points(group=_GROUP, name=name):
        return BASELINES[name]()
    entry_point = _find(name)
    try:
        policy = entry_point.load()()
    except Exception as error:
        raise InputError(f"cannot load the policy {name!r}: {error!r}") from None
    if not isinstance(policy, Policy):
        raise InputError(f"{entry_point.value} is not a subclass of {__name__}.Policy")
    return policy


def _find(name: str) -> metadata.EntryPoint:
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        return metadata.EntryPoint(name, name, _GROUP)
    installed = metadata.entry_points(group=_GROUP)
    if name not in installed.names:
        names = ", ".join(dict.fromkeys([*BUILT_IN, *BASELINES, *sorted(installed.names)]))
        raise InputError(f"there is no policy {name[:40]!r}: give one of {names}, or MODULE:CLASS")
    return installed[name]
