"""Judges one direction of a link between switches from rounds of probes."""

import math

from wiresum.controller.topology import Link
from wiresum.controller.topology.network import End

ROUND_SECONDS = 0.2
_SILENT_ROUNDS = 8
_HEALING_ROUNDS = 5


class Direction:
    """Probes leave by `near` and should arrive at `far`."""

    def __init__(self, link: Link, near: End, far: End, problem: str = "") -> None:
        self.link = link
        self.near = near
        self.far = far
        self.problem = problem  # empty while it works
        self._rounds_until_dead = _SILENT_ROUNDS + math.ceil(link.delay / ROUND_SECONDS)
        self._streak = 0  # consecutive rounds that contradict `problem`
        self._received: int | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether `problem` may be about to change, so that rounds should follow at once."""
        return self._streak > 0

    def heard(self, arrival: End) -> None:
        """A round's probe arrived."""
        self._received = None
        if arrival != self.far:
            self._judge(f"miscabled: {_name(self.near)} leads to {_name(arrival)}")
        elif self.problem and self._streak + 1 < _HEALING_ROUNDS:
            self._streak += 1
        else:
            self._judge("")

    def missed(self, received: int) -> None:
        """No probe arrived, though both switches ran. `received` counts the far port's frames."""
        # A full queue drops or delays probes, but then other frames arrive.
        busy = self._received not in (None, received)
        self._received = received
        if self.problem:
            self._streak = 0
        elif busy:
            self._streak = 1
        elif self._streak + 1 < self._rounds_until_dead:
            self._streak += 1
        else:
            self._judge(f"dead: nothing from {_name(self.near)} reaches {_name(self.far)}")

    def unknown(self) -> None:
        """One of the switches could not be asked, which says nothing about the link."""
        self._streak, self._received = 0, None

    def _judge(self, problem: str) -> None:
        self.problem, self._streak = problem, 0


def _name(end: End) -> str:
    return "port {1} of {0}".format(*end)
