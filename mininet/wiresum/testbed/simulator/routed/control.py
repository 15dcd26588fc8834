"""Runs the controller's routed plane and its summing servers in virtual time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import partial

from wiresum.controller.core.jobs import JobState, ManagedJob
from wiresum.controller.core.peers import Peer
from wiresum.controller.core.reconciler import Reconciler
from wiresum.controller.core.routed import RoutedPlane, Server
from wiresum.testbed.simulator.clock import Callback, Clock
from wiresum.testbed.simulator.control import Controller
from wiresum.testbed.simulator.routed.wiring import packed
from wiresum.testbed.simulator.switches import Switch


class Streams:
    """The controller's news takes `delay()` to reach each rank or server, and keeps its order."""

    def __init__(self, clock: Clock, delay: Callable[[], float]) -> None:
        self._clock = clock
        self._delay = delay
        self._unread: defaultdict[Hashable, list[Callback]] = defaultdict(list)

    def send(self, receiver: Hashable, read: Callback) -> None:
        unread = self._unread[receiver]
        unread.append(read)
        self._clock.after(self._delay(), lambda: unread.pop(0)())


class RoutedController(Controller):
    """Starts each job as soon as it is complete. A server has the name of its machine."""

    _plane: RoutedPlane

    def __init__(
        self,
        plane: RoutedPlane,
        switches: Mapping[str, Switch],
        clock: Clock,
        write_time: Callable[[], float],
        tell: Callable[[ManagedJob], None],
        streams: Streams,
        host_numbers: Mapping[str, int],
    ) -> None:
        super().__init__(plane, switches, clock, write_time, tell)
        self.streams = streams
        self._host_numbers = host_numbers
        self._served: dict[Server, dict[ManagedJob, None]] = {}  # While each hears its stream.

    def apply(self) -> None:
        if self.is_paused:
            return
        for job in self._plane.jobs.values():
            if job.state is JobState.INSTALLING:
                self._plane.start(job, self._clock.now)
        notices = self._plane.take_notices()
        for server, job, key in notices.offers:
            self.streams.send(server, partial(self._hear, server, job, key))
        for _, message in notices.failures:
            self._clock.note(message)
        super().apply()

    def add_server(self, peer: Peer, slots: int | None) -> None:
        """A server joins, in place of any earlier life of it that the controller still knows."""
        name = peer.host
        if old := self._plane.servers.get(name):
            self.remove_server(old)
        self._served[self._plane.add_server(name, peer, slots=slots)] = {}
        self._reconcilers[name] = Reconciler(name, self._plane)
        self.connect(name)

    def lose_server(self, server: Server) -> None:
        """Its connections break, though the plane may not know yet. It forgets its jobs."""
        if (jobs := self._served.pop(server, None)) is None:
            return
        self.disconnect(server.name)
        for job in jobs if self._switches[server.name].is_up else ():
            self._clock.network.end_job(self._host_numbers[server.name], job.job_id, job.epoch)

    def remove_server(self, server: Server) -> None:
        if self._plane.servers.get(server.name) is server:
            self._clock.note(f"the controller drops the server on {server.name}")
            self.lose_server(server)
            self._plane.remove_server(server)

    def _hear(self, server: Server, job: ManagedJob, key: bytes | None) -> None:
        if server not in self._served:
            return
        network, host = self._clock.network, self._host_numbers[server.name]
        if key is None:
            self._served[server].pop(job, None)
            network.end_job(host, job.job_id, job.epoch)
        else:
            self._served[server][job] = None
            ranks = b"".join(map(packed, job.peers))
            network.serve(host, job.job_id, job.epoch, server.number, key, ranks)

    def _on_written(self, name: str) -> None:
        server, now = self._plane.servers[name], self._clock.now
        if server.is_open:
            self._plane.set_programmed(server, self._reconcilers[name].holds, now)
        else:
            self._plane.open_server(server, now)
        self._clock.after(0, self.apply)
