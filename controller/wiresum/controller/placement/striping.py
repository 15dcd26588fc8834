"""Divides a job's stripes among candidate trees so that the worst link is as light as can be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from wiresum.controller.placement.loads import FabricLoad
from wiresum.controller.topology.network import End

# Placement minimises the strain: the sum of the links' loads to this power. The worst link
# dominates that sum, but unlike a maximum it still rewards relief of the next worst.
STEEPNESS: Final = 16
_SQUARINGS = STEEPNESS.bit_length() - 1  # It must be a power of two.

_Loads = NDArray[np.float64]


@dataclass(frozen=True)
class Allocation:
    counts: list[int]  # stripes, by candidate
    strain: float  # what the job adds to the strain
    worst: float  # among the links that the job uses
    traffic: dict[End, float]


class StripeAllocator:
    """`candidates` are the trees' streams, the preferred first. Loads under `floor` are free."""

    def __init__(
        self,
        fabric: FabricLoad,
        candidates: Sequence[Mapping[End, int]],
        stream_rate: int,
        floor: float,
    ) -> None:
        column = {end: n for n, end in enumerate(dict.fromkeys(e for c in candidates for e in c))}
        self._ends = list(column)
        self._rates = np.array([fabric.network.rates[end] for end in column], dtype=float)
        self._others = np.array([fabric.load(end) for end in column])
        self._whole = np.zeros((len(candidates), len(column)))
        for row, streams in zip(self._whole, candidates, strict=True):
            row[[column[end] for end in streams]] = list(streams.values())
        self._whole *= stream_rate / self._rates
        # A tree crosses few of all the candidates' links. These are its own, and then some others.
        most = max(map(len, candidates))
        self._crossed = np.argsort(self._whole == 0, kind="stable")[:, :most]
        self._floor = floor
        self._steep_others = self._steep(self._others)

    def worst_alone(self) -> list[float]:
        """Each candidate's worst load, were it to carry all the stripes."""
        loads = self._others + self._whole
        worst: list[float] = loads.max(axis=1, where=self._whole > 0, initial=self._floor).tolist()
        return worst

    def allocate(self, stripes: int, allocated: Sequence[int] = ()) -> Allocation:
        """Allocates greedily, on top of what the first candidates have been `allocated`.

        Then it moves one stripe at a time, for as long as that helps.
        """
        step = self._whole / stripes
        crossing = np.take_along_axis(step, self._crossed, axis=1)
        counts = np.zeros(len(step), dtype=int)
        counts[: len(allocated)] = allocated
        for _ in range(stripes - sum(allocated)):
            counts[self._added(counts @ step, crossing).argmin()] += 1
        for _ in range(stripes):
            own, used = counts @ step, counts.nonzero()[0]
            lifted = own - step[used]
            moved = self._strain(lifted)[:, None] + self._added(lifted, crossing)
            source, target = np.unravel_index(moved.argmin(), moved.shape)
            if moved[source, target] >= self._strain(own) * (1 - 1e-6):
                break
            counts[used[source]] -= 1
            counts[target] += 1
        own = counts @ step
        return Allocation(
            counts.tolist(),
            float(self._strain(own)),
            float(np.max(self._others + own, where=own > 0, initial=self._floor)),
            dict(zip(self._ends, (own * self._rates).tolist(), strict=True)),
        )

    def _strain(self, own: _Loads) -> _Loads:
        steep = self._steep(self._others + own)
        strain: _Loads = np.maximum(steep - self._steep_others, 0).sum(axis=-1)
        return strain

    def _added(self, own: _Loads, crossing: _Loads) -> _Loads:
        """The strain that one more stripe adds to `own`, for each candidate."""
        loads = (self._others + own)[..., self._crossed]
        added: _Loads = (self._steep(loads + crossing) - self._steep(loads)).sum(axis=-1)
        return added

    def _steep(self, loads: _Loads) -> _Loads:
        """Squaring is several times as fast as NumPy's power."""
        steep = np.maximum(loads, self._floor)
        for _ in range(_SQUARINGS):
            steep *= steep
        return steep
