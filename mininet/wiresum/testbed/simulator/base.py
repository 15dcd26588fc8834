"""What the simulations of a cabled fabric and of a routed network share."""

from collections.abc import Collection, Sequence
from typing import Self

from wiresum import InputError
from wiresum.common.congestion import DEFAULT_CONTROL, RULES
from wiresum.controller.core.base import Plane
from wiresum.rpc.limits import Priority
from wiresum.sansio import ALGORITHMS, Settings
from wiresum.testbed.simulator import trace
from wiresum.testbed.simulator.clock import Callback, Clock, nanoseconds
from wiresum.testbed.simulator.membership import Registry
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Wire
from wiresum.testbed.simulator.workers import Program, Worker


class BaseSimulation:
    """Runs jobs and callbacks in virtual time, on the network that a subclass has built."""

    plane: Plane

    def __init__(
        self, clock: Clock, wires: list[Wire], switches: dict[str, Switch], registry: Registry
    ) -> None:
        self.wires = wires
        self.switches = switches
        self._clock = clock
        self._registry = registry
        self._controller = registry.controller
        self._pending = 0  # The workers that have not ended, and the callbacks of `after`.

    @property
    def now(self) -> float:
        """Virtual seconds since the simulation began."""
        return self._clock.now

    @property
    def misdelivered(self) -> int:
        """Frames that reached a host with another host's address."""
        return self._clock.network.misdelivered

    def after(self, seconds: float, callback: Callback) -> None:
        """Calls `callback` once, `seconds` from now. `run` does not return before that."""

        def call() -> None:
            self._pending -= 1
            callback()
            self._controller.apply()

        self._clock.after(seconds, call)
        self._pending += 1

    def every(self, seconds: float, callback: Callback) -> None:
        """Calls `callback` at this interval for as long as anything else keeps `run` going."""
        if not nanoseconds(seconds):
            raise InputError("a period must be at least a nanosecond")

        def call() -> None:
            callback()
            self._controller.apply()
            self._clock.after(seconds, call)

        self._clock.after(seconds, call)

    def start_job(
        self,
        name: str,
        hosts: Sequence[str],
        program: Program,
        *,
        timeout: float = 60.0,
        priority: Priority = 0,
        guarantee: int = 0,
        quota: int | None = None,
        window: int | None = None,
        congestion: str = DEFAULT_CONTROL,
        algorithm: str = ALGORITHMS[0],
        exact: bool = False,
        lanes: int = 32,
        isolated: Collection[int] = (),
    ) -> list[Worker]:
        """Starts a job with one rank on each of `hosts`, and returns its workers in rank order.

        Each runs `program(worker)` during `run`, and leaves the job when that returns. Ranks on one
        host share memory, but for those that are `isolated`, as in containers of their own. The
        other arguments are those of `wiresum.init`, but only the algorithm "plan" follows plans.
        """
        if not hosts or not nanoseconds(timeout):
            raise InputError("a job needs a host and a timeout above zero")
        for what, given, known in (
            ("congestion", congestion, RULES),
            ("algorithm", algorithm, ALGORITHMS),
        ):
            if given not in known:
                raise InputError(f"{what} must be one of {', '.join(known)}, not {given!r}")
        for host in hosts:
            self._registry.check_host(host)
        settings = Settings(
            job=name,
            rank=0,
            size=len(hosts),
            controller="",
            timeout=timeout,
            priority=priority,
            guarantee=guarantee,
            quota=quota,
            window=window,
            algorithm=algorithm,
            congestion=congestion,
            exact=exact,
            lanes=lanes,
        )
        ranks = [settings._replace(rank=rank, host=host) for rank, host in enumerate(hosts)]
        workers = [
            Worker(each, program, self._clock, self._registry, self._end, each.rank in isolated)
            for each in ranks
        ]
        self._pending += len(workers)
        self._clock.note(f"{name} joins on {' '.join(hosts)}")
        self._controller.apply()
        return workers

    @property
    def is_controller_paused(self) -> bool:
        """Whether a `pause_controller` is in effect."""
        return self._controller.is_paused

    def pause_controller(self, seconds: float) -> None:
        """Stops the controller as SIGSTOP does. On waking it checks leases before any renews."""

        def resume() -> None:
            self.note("the controller goes on")
            self._controller.is_paused = False
            self.plane.tick(self.now)

        self.note(f"the controller is stopped for {seconds:g} s")
        self._controller.is_paused = True
        self.after(seconds, resume)

    def set_sharing_loss(self, probability: float) -> None:
        """Drops this share of what ranks give each other in shared memory, as full rings would."""
        if not 0 <= probability <= 1:
            raise InputError(f"a probability must be from 0 to 1, not {probability}")
        self._clock.network.set_sharing_loss(probability)

    def run(self, until: float = 3600.0) -> bool:
        """Runs until all workers have ended and nothing is scheduled, and returns True.

        It returns False if the time `until` comes first, and may then be called again. An
        exception in a program or a callback is raised here.
        """
        limit = nanoseconds(until)
        self._controller.apply()
        while self._pending or not self._controller.is_idle:
            if not self._clock.step(limit):
                return False
        return True

    def note(self, text: str) -> None:
        """Adds a line to the trace."""
        self._clock.note(text)

    def take_trace(self) -> list[trace.Record]:
        """Returns a record of each frame and note since the last call. It needs `traces=True`."""
        notes, self._clock.notes = self._clock.notes, []
        return trace.merge(
            self._clock.network.take_trace(), notes, self.wires, self.plane.is_routed
        )

    def close(self) -> None:
        """Ends the programs that are still waiting, and frees the switches' memory."""
        for process in self._registry.by_process:
            process.discard()
        for switch in self.switches.values():
            switch.halt()
        self.switches.clear()
        self._clock.clear()
        vars(self).clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _end(self) -> None:
        self._pending -= 1
