"""In-network aggregation for distributed training.

A job is a fixed set of processes, called ranks, that make the same collective calls in the same
order. Each rank sends its tensor once, the switches add the tensors on the way, and the sum is
multicast back. A controller admits the job and programs the switches, but carries none of its data.

    import numpy as np
    import wiresum

    with wiresum.init() as comm:
        x = np.full(100_000, comm.rank + 1, np.float32)
        comm.allreduce(x)  # On every rank, x now holds 1 + 2 + ... + comm.size.

Run that with `wiresum run -n 4 -- python program.py`, or under torchrun, mpirun or srun.

`init` joins the job and returns a `Communicator`, which has every call. A call that does not block
returns a `Work`. Every error derives from `Error`. Programs that use PyTorch or mpi4py start from
`wiresum.torch` or `wiresum.mpi` instead.
"""

# The library's source, from the top down. Each part imports only from those below it.
#
#   torch, mpi        the adapters for PyTorch and mpi4py
#   sansio, joining   what the simulator and the measuring tools may use of the private parts
#   _communicator     `init`, and `Communicator`, which ties a job to its calls
#   _operators        the parameter server, fused matrix products and the division of cores
#   _devices          moving tensors between a GPU and the engine
#   _plans            running a collective by a planned schedule
#   probe             measuring the links between a job's hosts
#   _calls            from a call's arguments to the engine's operations; add a collective here
#   _job              joining a job, holding a place in it and leaving
#   rpc, common       the controller's API, and definitions that the other packages share
#   _engine           the transport, compiled from native/

import importlib
import pkgutil
from typing import TYPE_CHECKING

from wiresum._errors import (
    ClosedError,
    ControllerError,
    DeadlineError,
    Error,
    InputError,
    MismatchError,
    PeerError,
    RemoteError,
)

if TYPE_CHECKING:
    from wiresum._calls.work import Receipt, Work
    from wiresum._communicator import Communicator, init
    from wiresum._operators.parameter_server import ParameterServer
    from wiresum._stats import Stats

# The controller, the switch and the testbeds add their subpackages from folders of their own.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "ClosedError",
    "Communicator",
    "ControllerError",
    "DeadlineError",
    "Error",
    "InputError",
    "MismatchError",
    "ParameterServer",
    "PeerError",
    "Receipt",
    "RemoteError",
    "Stats",
    "Work",
    "init",
]

# Imported late, so that the command starts without NumPy or the engine.
_HOMES = {
    "Communicator": "_communicator",
    "ParameterServer": "_operators.parameter_server",
    "Receipt": "_calls.work",
    "Stats": "_stats",
    "Work": "_calls.work",
    "init": "_communicator",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'wiresum' has no attribute {name!r}")
        return getattr(importlib.import_module(f"wiresum.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
