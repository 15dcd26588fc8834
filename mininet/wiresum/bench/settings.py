"""What a user chooses about a benchmark."""

import importlib.util
import os
import re
import shutil
from dataclasses import dataclass

import numpy as np

from wiresum import InputError
from wiresum.bench.collectives import COLLECTIVES
from wiresum.common.elements import BY_NAME, OPERATORS

OURS = "wiresum"
MPI_PEERS = ("mpi", "mpi-shm")  # Inside a host the first uses TCP, and the second shared memory.
PEERS = ("gloo", *MPI_PEERS, "ps")

DATATYPES = tuple(name for name in BY_NAME if re.fullmatch(r"(u?int|b?float)\d\d?", name))
_NCCL_NAMES = {"half": "float16", "float": "float32", "double": "float64"}
MISSING_TYPES = {
    "gloo": ("int16", "uint16", "uint32", "uint64"),
    **dict.fromkeys(MPI_PEERS, ("float16", "bfloat16")),
}
_PACKAGES = {"gloo": ("torch", "torch"), **dict.fromkeys(MPI_PEERS, ("mpi4py", "mpi"))}


@dataclass(frozen=True, kw_only=True)
class Settings:
    collective: str = "allreduce"
    min_bytes: int
    max_bytes: int
    step_factor: int = 2
    iterations: int = 20
    """Timed calls of each library in each cycle."""
    warmups: int = 1
    cycles: int = 3
    op: str = "sum"
    datatype: str = "float32"
    workers: int | None = None
    """By default, one on each host."""
    hosts: tuple[str, ...] | None = None
    """Each rank's host. By default, the topology's first hosts."""
    against: tuple[str, ...] = ()
    bridge: bool | None = None
    """Whether the peers get kernel bridges. By default, where the switch could hold them back."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "datatype", _NCCL_NAMES.get(self.datatype, self.datatype))
        _require_choice("--collective", self.collective, tuple(COLLECTIVES))
        _require_choice("--op", self.op, OPERATORS)
        _require_choice("--datatype", self.datatype, DATATYPES)
        if self.step_factor < 2 or min(self.iterations, self.cycles) < 1:
            raise InputError(
                "--stepfactor must be 2 or more, and --iters and --run_cycles 1 or more"
            )
        if self.hosts is not None and self.workers not in (None, len(self.hosts)):
            raise InputError(
                f"--hosts names {len(self.hosts)} hosts for {self.workers} workers: "
                "give one for each, repeating a name to share a host"
            )
        dtype = self.dtype
        if self.op == "avg" and dtype.kind in "iu":
            raise InputError(f"--op avg needs a floating-point --datatype, not {self.datatype}")
        if self.min_bytes < dtype.itemsize:
            raise InputError(f"--minbytes must hold one {self.datatype}: {dtype.itemsize} or more")
        if self.max_bytes < self.min_bytes:
            raise InputError(f"--maxbytes {self.max_bytes} is below --minbytes {self.min_bytes}")
        for peer in self.against:
            _require_choice("each of --against", peer, PEERS)
            if peer not in COLLECTIVES[self.collective].busiest_link:
                raise InputError(f"{peer} has no {self.collective}")
            if self.datatype in MISSING_TYPES.get(peer, ()):
                raise InputError(f"{peer} cannot reduce {self.datatype}")
            _require_installed(peer)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return BY_NAME[self.datatype].dtype

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize

    def in_16_bit_lanes(self, library: str) -> bool:
        """Whether WIRESUM_LANES makes the library round, in tensors of over a packet."""
        return (
            library == OURS
            and os.environ.get("WIRESUM_LANES") == "16"
            and COLLECTIVES[self.collective].reduces
            and self.op in ("sum", "avg")
            and self.datatype in ("float32", "float16", "bfloat16")
        )

    @property
    def is_summed_in_switches(self) -> bool:
        """Whether wiresum's reduction is one that they take, as docs/numbers.md lists them."""
        is_plain = self.op in ("sum", "avg") and self.datatype in ("float32", "int32", "uint32")
        return is_plain or self.in_16_bit_lanes(OURS)

    def counts(self) -> list[int]:
        """The number of elements at each size of the sweep."""
        counts, size = [], self.min_bytes
        while size <= self.max_bytes:
            counts.append(size // self.item_bytes)
            size *= self.step_factor
        return counts


def _require_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{what} must be one of {', '.join(choices)}, not {value!r}")


def _require_installed(peer: str) -> None:
    if peer in _PACKAGES:
        package, extra = _PACKAGES[peer]
        if not importlib.util.find_spec(package):
            raise InputError(f"--against {peer} needs {package}: pip install 'wiresum[{extra}]'")
    if peer in MPI_PEERS and not shutil.which("mpirun"):
        raise InputError(f"--against {peer} needs Open MPI's mpirun: apt install openmpi-bin")
