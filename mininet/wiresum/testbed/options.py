"""What a user chooses about a fabric."""

from dataclasses import dataclass, replace
from pathlib import Path

from wiresum import InputError
from wiresum.controller.policies import DEFAULT_POLICY, load_policy
from wiresum.controller.topology import MAX_MTU, MIN_MTU, Host, Link, Topology, load_topology
from wiresum.softswitch.config import RATES

_CHOICES = {"fabric": ("local", "mininet"), "switch": ("embedded", "bmv2")}
_RANGES = {
    "memory": (0, 2**63 - 1),
    "slots": (0, 2**32 - 1),
    "rate": RATES,
    "mtu": (MIN_MTU, MAX_MTU),
    "loss": (0, 1),
    "duplicate": (0, 1),
    "reorder": (0, 1),
    "seed": (0, 2**63 - 1),
}


@dataclass(frozen=True, kw_only=True)
class FabricOptions:
    """What `start_fabric` and `up` build. A value that cannot work raises InputError at once.

    Attributes:
        topology: A `Topology`, a file, or a generator such as "star:4".
        fabric: "local", or "mininet", which needs root.
        switch: "embedded", or "bmv2", which needs Mininet.
        memory, slots: The pool of each switch that has no limit of its own, in bytes or in slots.
        policy: The scheduling policy that shares the slots among jobs.
        rate: Bits a second for each link that has no rate of its own.
        mtu: Replaces the topology's MTU.
        loss, duplicate, reorder: The probability of each fault, on each link in each direction.
        seed: Seeds the faults.
        metrics: The `HOST:PORT` where the controller serves Prometheus metrics.
    """

    topology: str | Path | Topology = "leafspine:2,2,2"
    fabric: str = "local"
    switch: str = "embedded"
    memory: int | None = None
    slots: int | None = None
    policy: str = DEFAULT_POLICY
    rate: int | None = None
    mtu: int | None = None
    loss: float = 0.0
    duplicate: float = 0.0
    reorder: float = 0.0
    seed: int = 0
    metrics: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) not in choices:
                raise InputError(f"--{name} must be {' or '.join(choices)}, not {choice!r}")
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"--{name} must be from {least:,} to {most:,}, not {value}")
        load_policy(self.policy)
        if self.memory is not None and self.slots is not None:
            raise InputError("give --memory or --slots, not both")
        if self.switch == "bmv2" and self.fabric != "mininet":
            raise InputError("--switch bmv2 needs network interfaces: add --fabric mininet")
        if self.metrics and self.fabric != "local":
            raise InputError(
                "--metrics needs --fabric local: under Mininet the controller has its own network"
            )
        for name in ("duplicate", "reorder"):
            if self.switch == "bmv2" and getattr(self, name):
                raise InputError(f"--{name} needs --switch embedded: BMv2's links cannot do it")

    def resolve(self) -> Topology:
        """The topology with these options applied."""
        given = self.topology
        topology = given if isinstance(given, Topology) else load_topology(given)
        cables: list[Host | Link] = [*topology.hosts, *topology.links]
        for cable in cables:
            self._check_cable(cable)
        return replace(
            topology,
            mtu=self.mtu or topology.mtu,
            hosts=tuple(replace(host, rate=host.rate or self.rate) for host in topology.hosts),
            links=tuple(replace(link, rate=link.rate or self.rate) for link in topology.links),
            switches=tuple(
                replace(switch, memory=self.memory, slots=self.slots)
                if switch.memory is None and switch.slots is None
                else switch
                for switch in topology.switches
            ),
        )

    def _check_cable(self, cable: Host | Link) -> None:
        a, b = (cable.name, cable.switch) if isinstance(cable, Host) else (cable.a, cable.b)
        if cable.delay and self.switch == "bmv2":
            raise InputError(f"the delay between {a} and {b} needs --switch embedded")
        if cable.rate and not RATES[0] <= cable.rate <= RATES[1]:
            raise InputError(f"the rate between {a} and {b} must be from 1kbit to 10Tbit")
