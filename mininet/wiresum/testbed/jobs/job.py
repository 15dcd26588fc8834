"""What to run on a testbed, and how it ended."""

import math
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wiresum import InputError
from wiresum.common.wording import some_of
from wiresum.controller.topology import Topology
from wiresum.rpc.limits import Priority


@dataclass(frozen=True, kw_only=True)
class Job:
    """What `run_job` runs: one command, once for each rank.

    Attributes:
        command: The program and its arguments.
        size: The number of ranks.
        hosts: Each rank's host; repeat a name to share a host. By default, idle hosts in order.
        name: The name that the controller shows. By default, a unique one.
        priority: A number, of which the larger gets the slots, or "auto".
        env: Variables to add to each worker's environment.
        shutdown_timeout: Seconds for the workers to finish once they are told to stop.
    """

    command: Sequence[str]
    size: int
    hosts: Sequence[str] | None = None
    name: str | None = None
    priority: Priority | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    shutdown_timeout: float = 30.0

    def __post_init__(self) -> None:
        if not self.command:
            raise InputError("no command to run: give one after --")
        if self.size < 1:
            raise InputError(f"a job needs at least one worker, not {self.size}")
        if self.hosts is not None and len(self.hosts) != self.size:
            raise InputError(
                f"--hosts names {len(self.hosts)} hosts for {self.size} workers: "
                "give one for each, repeating a name to share a host"
            )
        if not 0 <= self.shutdown_timeout < math.inf:
            raise InputError(
                f"the shutdown timeout must be 0 or more seconds, not {self.shutdown_timeout:g}"
            )
        require_program(self.command[0], self.env)

    def check_fits(self, topology: Topology) -> None:
        """Raises InputError unless the topology has the hosts that the job needs."""
        if self.hosts is not None:
            require_hosts(topology, self.hosts)
        elif self.size > len(topology.hosts):
            raise InputError(
                f"{self.size} workers need more than the topology's {len(topology.hosts)} hosts: "
                "use a larger one, or repeat names in --hosts to share hosts"
            )


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """How a job ended.

    Attributes:
        name: The job's name.
        hosts: Each rank's host.
        status: That of the first rank to fail, or 128 plus the signal that killed it; else 0.
        failed_rank: The first rank to fail, or None.
    """

    name: str
    hosts: tuple[str, ...]
    status: int
    failed_rank: int | None


def require_program(name: str, env: Mapping[str, str]) -> None:
    if not shutil.which(name, path=env.get("PATH")):
        cause = "it is not an executable" if os.path.lexists(name) else "command not found"
        advice = f"; try '-- python {name}'" if name.endswith(".py") else ""
        raise InputError(f"cannot run {name}: {cause}{advice}")


def require_hosts(topology: Topology, names: Iterable[str]) -> None:
    for name in names:
        if name not in topology.host_by_name:
            known = some_of(topology.host_by_name, most=8)
            raise InputError(f"no host is named {name!r}: the hosts are {known}")
