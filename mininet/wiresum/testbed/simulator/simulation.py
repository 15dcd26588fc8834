"""One fabric in virtual time, with the jobs that run on it."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

from wiresum import InputError, p4
from wiresum.common.congestion import DEFAULT_CONTROL, RULES
from wiresum.controller.core.admission import named_host
from wiresum.controller.core.jobs import JobState, ManagedJob, RankState, Terms
from wiresum.controller.core.plane import TICK_SECONDS, ControlPlane
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.topology import Topology
from wiresum.rpc.limits import Priority
from wiresum.softswitch.config import HOST_QUEUE, SWITCH_QUEUE
from wiresum.testbed.simulator import trace
from wiresum.testbed.simulator._network import Network
from wiresum.testbed.simulator.clock import Callback, Clock, nanoseconds
from wiresum.testbed.simulator.control import Controller
from wiresum.testbed.simulator.switches import Switch
from wiresum.testbed.simulator.wires import Wire, wire_up
from wiresum.testbed.simulator.workers import Program, Worker

DEFAULT_RATE, DEFAULT_DELAY = 10**9, 5e-6
_FIRST_UDP_PORT = 32768


class Simulation:
    """Times are seconds and rates bits a second. The same calls and seed give the same run."""

    def __init__(
        self,
        topology: Topology,
        *,
        seed: int = 0,
        memory: int | None = None,
        slots: int | None = None,
        policy: str = DEFAULT_POLICY,
        rate: float = DEFAULT_RATE,
        delay: float = DEFAULT_DELAY,
        queue: int = SWITCH_QUEUE,
        host_queue: int = HOST_QUEUE,
        write_time: float = 0.0,
        timers: bool = True,
        ticks: bool = True,
        traces: bool = False,
    ) -> None:
        """`rate` and `delay` are for links to which the topology gives none.

        Queues count frames: `queue` at a switch's port, and `host_queue` at a host's. A batch of
        table writes takes a random time up to `write_time`. Without `timers` the engines' clocks
        stand still and the controller does not tick. Without `ticks`, the caller ticks it.
        """
        if not (rate >= 1 and min(queue, host_queue) >= 1):
            raise InputError("a simulated link needs a rate and a queue of at least one frame")
        self.plane = ControlPlane(topology, wall_clock=0, memory=memory, slots=slots, policy=policy)
        self._wiring = wiring = wire_up(topology)
        count = len(topology.switches)
        queues = [queue if source < count else host_queue for source, *_ in wiring.ends]
        plans = [
            (*ends, span.rate or rate, nanoseconds(span.delay or delay), frames)
            for span, ends, frames in zip(wiring.spans, wiring.ends, queues, strict=True)
        ]
        max_frame = topology.mtu + p4.ETHERNET_BYTES
        network = Network(count, wiring.host_headers, plans, max_frame, seed, not timers, traces)
        self._clock = clock = Clock(network, traces)
        self.wires = [Wire(network, *numbered) for numbered in enumerate(wiring.spans)]
        self.switches = {
            switch.name: Switch(switch.name, number, self.plane.profile, clock)
            for number, switch in enumerate(topology.switches)
        }
        self._jobs: dict[ManagedJob, tuple[list[Worker], float]] = {}
        self._present = 0
        self._udp_ports: dict[str, Iterator[int]] = defaultdict(
            lambda: itertools.cycle(range(_FIRST_UDP_PORT, 1 << 16))
        )
        chance = random.Random(seed).random
        self._controller = Controller(
            self.plane, self.switches, clock, lambda: write_time * chance(), self._tell
        )
        self._scheduled = 0
        for name in self.switches:
            self._controller.connect(name)
        if timers and ticks:
            self.every(TICK_SECONDS, self._tick)

    @property
    def now(self) -> float:
        return self._clock.now

    @property
    def misdelivered(self) -> int:
        """Frames that reached a host with another host's address."""
        return self._clock.network.misdelivered

    def after(self, seconds: float, callback: Callback) -> None:
        """Calls back once. `run` waits for it."""

        def call() -> None:
            self._scheduled -= 1
            callback()
            self._controller.apply()

        self._clock.after(seconds, call)
        self._scheduled += 1

    def every(self, seconds: float, callback: Callback) -> None:
        """Calls back again and again. `run` does not wait for it."""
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
    ) -> list[Worker]:
        """Joins one rank on each of `hosts`. Each closes and leaves when its program returns."""
        if not hosts or not nanoseconds(timeout):
            raise InputError("a job needs a host and a timeout above zero")
        if congestion not in RULES:
            raise InputError(f"congestion must be one of {', '.join(RULES)}, not {congestion!r}")
        for host in hosts:
            named_host(self.plane.topology, host)
        terms = Terms(
            len(hosts), priority=priority, quota=quota, window=window, guarantee=guarantee
        )
        for rank, host in enumerate(hosts):
            udp_port = self.free_port(host)
            job = self.plane.join(name, rank, terms, host=host, udp_port=udp_port, now=self.now)
        self._clock.note(f"{name} joins on {' '.join(hosts)}")
        return self.add_workers(job, program, timeout, congestion)

    def free_port(self, host: str) -> int:
        return next(self._udp_ports[host])

    def add_workers(
        self, job: ManagedJob, program: Program, timeout: float, congestion: str = DEFAULT_CONTROL
    ) -> list[Worker]:
        """For a job that all its ranks have just joined."""
        workers = [
            Worker(job, rank, program, self._clock, self._depart, congestion)
            for rank in range(job.terms.size)
        ]
        self._jobs[job] = workers, timeout
        self._present += len(workers)
        self._controller.apply()
        return workers

    @property
    def is_controller_paused(self) -> bool:
        return self._controller.is_paused

    def pause_controller(self, seconds: float) -> None:
        """Stops it as SIGSTOP does. It wakes to check its leases before any is renewed."""

        def resume() -> None:
            self.note("the controller goes on")
            self._controller.is_paused = False
            self.plane.tick(self.now)

        self.note(f"the controller is stopped for {seconds:g} s")
        self._controller.is_paused = True
        self.after(seconds, resume)

    def restart_switch(self, name: str, down_for: float) -> None:
        """The switch loses everything, and is programmed again once it is back."""
        if (switch := self.switches.get(name)) is None:
            raise InputError(f"the fabric has no switch {name!r}")
        if not switch.is_up:
            return

        def boot() -> None:
            switch.boot()
            self.note(f"{name} boots")
            self._controller.connect(name)

        self.note(f"{name} goes down")
        switch.halt()
        self._controller.disconnect(name)
        self.after(down_for, boot)

    def run(self, until: float = 3600.0) -> bool:
        """Runs until all workers have left and nothing is scheduled. False if `until` is first."""
        limit = nanoseconds(until)
        self._controller.apply()
        while self._present or self._scheduled or not self._controller.is_idle:
            if not self._clock.step(limit):
                return False
        return True

    def note(self, text: str) -> None:
        """Adds a line to the trace."""
        self._clock.note(text)

    def take_trace(self) -> list[trace.Record]:
        """With `traces`, a record for each frame and each note since the last call."""
        notes, self._clock.notes = self._clock.notes, []
        return trace.merge(self._clock.network.take_trace(), notes, self.wires)

    def close(self) -> None:
        """Frees the switches and engines now, which the garbage collector would do later."""
        for workers, _ in self._jobs.values():
            for worker in workers:
                worker.discard()
        self._clock.clear()
        vars(self).clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _tick(self) -> None:
        if self.is_controller_paused:
            return
        for job in self.plane.jobs.values():
            for worker in self._jobs[job][0]:
                if worker.is_running and job.members[worker.rank].present:
                    self.plane.renew(job.epoch, worker.rank, self.now)
        self.plane.tick(self.now)

    def _tell(self, job: ManagedJob) -> None:
        if job.state is not JobState.RUNNING or job.layout is None:
            return
        workers, timeout = self._jobs[job]
        lost = bytes(job.lost)
        for worker, host in zip(workers, job.layout.hosts, strict=True):
            if worker.started is None:
                number = self._wiring.host_numbers[host.name]
                worker.start(number, self.plane.profile.blocks, timeout)
            worker.engine.suspect(lost)

    def _depart(self, worker: Worker, state: RankState) -> None:
        self._present -= 1
        self.plane.depart(worker.job.epoch, worker.rank, state, self.now)
        self._controller.apply()
