"""Inflicts a scenario's incidents on the fabric."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

from wiresum.controller.topology import Link
from wiresum.testbed.simulator.base import BaseSimulation
from wiresum.testbed.simulator.campaign.scenario import Incident, Mishap
from wiresum.testbed.simulator.simulation import Simulation
from wiresum.testbed.simulator.wires import Faults, Wire
from wiresum.testbed.simulator.workers import Worker

_CUT = Faults(loss=1)


class Saboteur(ABC):
    """Gives every wire its faults, and cuts and mends wires as incidents overlap."""

    def __init__(self, simulation: BaseSimulation, faults: Faults) -> None:
        self._simulation = simulation
        self._faults = faults
        self._cuts: Counter[Wire] = Counter()
        for wire in simulation.wires:
            wire.set_faults(faults)

    @abstractmethod
    def strike(self, incident: Incident, worker: Worker) -> bool:
        """Inflicts a passing mishap on the worker's job. False if it has nothing to strike."""

    def isolate(self, host: str, both_ways: bool) -> None:
        """Cuts a host off for good: from receiving, or from sending too."""
        span = next(wire.span for wire in self._simulation.wires if wire.span.target == host)
        self._cut(self._cable(span.source, span.port)[: 1 + both_ways], None)

    def _cable(self, switch: str, port: int) -> Sequence[Wire]:
        """The wire that leaves the port, then the one that enters it."""
        wires = self._simulation.wires
        number = next(n for n, wire in enumerate(wires) if wire.span[:2] == (switch, port))
        return wires[number], wires[number ^ 1]

    def _cut(self, wires: Sequence[Wire], duration: float | None) -> None:
        def count(change: int) -> None:
            for wire in wires:
                self._cuts[wire] += change
                self._simulation.note(f"{wire} is {'cut' if self._cuts[wire] else 'mended'}")
                wire.set_faults(_CUT if self._cuts[wire] else self._faults)

        count(1)
        if duration is not None:
            self._simulation.after(duration, lambda: count(-1))


class CabledSaboteur(Saboteur):
    _simulation: Simulation

    def __init__(self, simulation: Simulation, faults: Faults) -> None:
        super().__init__(simulation, faults)
        self._condemned: Counter[Link] = Counter()

    def strike(self, incident: Incident, worker: Worker) -> bool:
        layout = worker.job.layout
        assert layout is not None
        switch = layout.forest.switches[incident.choice % len(layout.forest.switches)]
        if incident.mishap is Mishap.RESTART:
            self._simulation.restart_switch(switch, incident.duration)
        elif incident.mishap is Mishap.PARTITION:
            wires = [wire for wire in self._simulation.wires if wire.span.source == switch]
            cable = self._cable(switch, wires[incident.choice // 64 % len(wires)].span.port)
            self._cut(cable[: 1 + incident.choice // 32 % 2], incident.duration)
        else:
            uplinks = layout.forest.uplinks
            if not uplinks:
                return False
            self._move(incident, *uplinks[incident.choice % len(uplinks)])
        return True

    def _move(self, incident: Incident, switch: str, port: int) -> None:
        """Has the controller move trees off a link, and later back."""
        simulation = self._simulation
        link = next(
            link
            for link in simulation.plane.topology.links
            if (switch, port) in ((link.a, link.a_port), (link.b, link.b_port))
        )

        def condemn(change: int) -> None:
            self._condemned[link] += change
            simulation.note(f"the controller {'avoids' if change > 0 else 'trusts'} {link}")
            simulation.plane.set_faults(dict.fromkeys(+self._condemned, str(incident.mishap)))

        noticed_after = 0.0
        if incident.mishap is Mishap.CUT_UPLINK:
            self._cut(self._cable(switch, port), incident.duration)
            noticed_after = incident.duration / 4
        simulation.after(noticed_after, lambda: condemn(1))
        simulation.after(incident.duration, lambda: condemn(-1))
