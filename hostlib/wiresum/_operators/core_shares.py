"""Works out each rank's share of a machine's cores. `cores` applies the result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wiresum._core_plan import Cores
from wiresum._errors import InputError


@dataclass(frozen=True)
class Allowance:
    """What one rank may use."""

    machine: str
    cores: Sequence[int]
    cgroup: str | None = None
    """The cgroup with the tightest limit on processor time, if any has one."""
    quota: float | None = None
    """That limit, in cores."""


def share_cores(allowances: Sequence[Allowance], engine_cores: int) -> list[Cores]:
    """Every rank's share, when each machine keeps `engine_cores` for its ranks' engines."""
    machines: dict[str, dict[int, Allowance]] = defaultdict(dict)
    for rank, allowance in enumerate(allowances):
        machines[allowance.machine][rank] = allowance
    shares: dict[int, Cores] = {}
    for ranks in machines.values():
        reserved = _reserve(ranks, engine_cores)
        in_cgroup = Counter(allowance.cgroup for allowance in ranks.values())
        dealt = _deal(ranks, reserved)
        sharers = Counter(dealt.values())
        for rank, compute in dealt.items():
            allowance, threads = ranks[rank], max(1, len(compute) // sharers[compute])
            if allowance.quota is not None:
                left = allowance.quota / in_cgroup[allowance.cgroup] - engine_cores / len(ranks)
                if left <= 0:
                    limit = f"its cgroup is limited to {allowance.quota:g}"
                    raise _too_many(engine_cores, rank, limit)
                threads = max(1, min(threads, int(left)))
            engine = tuple(sorted(reserved.intersection(allowance.cores)))
            shares[rank] = Cores(engine or compute, compute, threads)
    return [shares[rank] for rank in range(len(allowances))]


def _reserve(ranks: dict[int, Allowance], count: int) -> set[int]:
    """Chooses `count` cores for the engines.

    Each is the highest core of the affinity mask that has given up fewest, and no mask loses its
    last.
    """
    masks = [set(allowance.cores) for allowance in ranks.values()]
    reserved: set[int] = set()
    for _ in range(count):
        last_ones = {min(mask - reserved) for mask in masks if len(mask - reserved) == 1}
        givers = [mask for mask in masks if mask - reserved - last_ones]
        if not givers:
            rank = min(ranks)
            raise _too_many(count, rank, f"its affinity mask has {len(ranks[rank].cores)}")
        giver = min(givers, key=lambda mask: len(mask & reserved))
        reserved.add(max(giver - reserved - last_ones))
    return reserved


def _deal(ranks: dict[int, Allowance], reserved: set[int]) -> dict[int, tuple[int, ...]]:
    """Shares out the other cores. Ranks with the same mask each get a consecutive part of it.

    Smaller masks are served first, so that a larger one which contains them gets what is left.
    """
    sharers: dict[frozenset[int], list[int]] = defaultdict(list)
    for rank, allowance in ranks.items():
        sharers[frozenset(allowance.cores) - reserved].append(rank)
    dealt: dict[int, tuple[int, ...]] = {}
    taken: set[int] = set()
    for mask in sorted(sharers, key=len):
        cores, count = tuple(sorted(mask - taken or mask)), len(sharers[mask])
        taken |= mask
        for place, rank in enumerate(sharers[mask]):
            run = cores[len(cores) * place // count : len(cores) * (place + 1) // count]
            dealt[rank] = run if len(cores) >= count else cores
    return dealt


def _too_many(count: int, rank: int, limit: str) -> InputError:
    return InputError(f"engine_cores={count} leaves rank {rank} no core to compute on: {limit}")
