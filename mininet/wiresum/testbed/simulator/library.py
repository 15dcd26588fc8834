"""The library's own calls on a simulated worker's engine."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from wiresum._calls.collectives import Collectives
from wiresum._calls.steps import Call
from wiresum._calls.work import Work
from wiresum._plans.offers import Finder, Fitter
from wiresum.testbed.simulator.workers import Worker

if TYPE_CHECKING:
    from wiresum._engine import Operation

T = TypeVar("T")


class SimulatedRank(Collectives):
    """Has the non-blocking calls. A program waits by `results = yield from finish(works)`."""

    def __init__(self, worker: Worker, ring: bool = False, find_plan: Finder | None = None) -> None:
        super().__init__(worker.engine, worker.rank, worker.size, False, lambda _: ring)
        self.engine, self.poster = worker.engine, self._poster
        self._worker = worker
        if find_plan:
            self.poster.offers = Fitter(worker.rank, worker.size, find_plan).offer

    def now(self) -> float:
        """Seconds since the job started."""
        return self._worker.now - (self._worker.started or 0)

    def _start(self, call: Call[T], kind: type[Work[T]] = Work) -> Work[T]:
        return kind(call.value, self.poster.post(call), lambda: None)

    def _wait(self, work: Work[T]) -> T:
        raise NotImplementedError("virtual time passes only while a program yields")


def finish(works: Sequence[Work[Any]]) -> "Generator[list[Operation], None, list[Any]]":
    yield [operation for work in works for operation in work._posting.operations]
    return [work.wait() for work in works]
