"""Inflicts a scenario's incidents on a routed network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from wiresum.testbed.simulator.campaign.drawing import Dice
from wiresum.testbed.simulator.campaign.mishaps import Saboteur
from wiresum.testbed.simulator.campaign.routed.scenario import draw_mtu
from wiresum.testbed.simulator.campaign.scenario import Incident, Mishap
from wiresum.testbed.simulator.routed.simulation import LEAST_MTU, RoutedSimulation
from wiresum.testbed.simulator.wires import Faults, Wire
from wiresum.testbed.simulator.workers import Worker

ACTIONS = tuple(
    f"server: {action}" for action in ("joins again while up", "comes back", "dies unnoticed")
)
_HUNG_SERVER_SECONDS = 3.0  # After which the controller gives up on one.


class RoutedSaboteur(Saboteur):
    _simulation: RoutedSimulation

    def __init__(
        self, simulation: RoutedSimulation, faults: Faults, servers: Mapping[str, int]
    ) -> None:
        """`servers` has the slots of each machine that may run one."""
        super().__init__(simulation, faults)
        self.counts: Counter[str] = Counter()
        self.mtu_changes: list[float] = []
        self._servers = servers

    def strike(self, incident: Incident, worker: Worker) -> bool:
        simulation, dice = self._simulation, Dice(incident.choice)
        if incident.mishap is Mishap.PARTITION:
            self._cut(self._wires_of(worker, dice), incident.duration)
            return True
        if incident.mishap is Mishap.NEW_MTU:
            mtu = dice.choice((LEAST_MTU, draw_mtu(dice)))
            self.mtu_changes.append(simulation.now)
            for wire in self._wires_of(worker, dice):
                simulation.note(f"{wire} has an MTU of {mtu}")
                simulation.set_mtu(wire, mtu)
            return True
        name = dice.choice(list(self._servers))
        if incident.mishap is Mishap.SERVER_JOINS:
            self._start(name)
            return True
        noticed_after = dice.choice((incident.duration, _HUNG_SERVER_SECONDS, None))
        down_for = dice.choice((incident.duration / 2, 2 * incident.duration, None))
        return self.stop(
            name, 0 if incident.mishap is Mishap.SERVER_LEAVES else noticed_after, down_for
        )

    def stop(self, name: str, noticed_after: float | None, down_for: float | None) -> bool:
        """Kills a server, unless it is down. None stands for never."""
        if not self._is_up(name):
            return False
        self._simulation.stop_server(name, noticed_after)
        self.counts["server: dies unnoticed"] += noticed_after is None
        if down_for is not None:
            self._simulation.after(down_for, partial(self._start, name))
        return True

    def _wires_of(self, worker: Worker, dice: Dice) -> Sequence[Wire]:
        """One or both directions of a cable: a trunk, a server's, or one of the job's machines'."""
        wires = self._simulation.wires
        machines = {wire.span.source for wire in wires if wire.span.source == wire.span.target}
        unused = machines - {host.name for host in worker.job.hosts} - self._servers.keys()
        span = dice.choice(
            [w.span for w in wires if w.span.source not in machines and w.span.target not in unused]
        )
        return dice.sample(self._cable(span.source, span.port), dice.randint(1, 2))

    def _is_up(self, name: str) -> bool:
        return name in self._simulation.switches and self._simulation.switches[name].is_up

    def _start(self, name: str) -> None:
        if name in self._simulation.switches:
            self.counts[
                f"server: {'joins again while up' if self._is_up(name) else 'comes back'}"
            ] += 1
        self._simulation.start_server(name, slots=self._servers[name])
