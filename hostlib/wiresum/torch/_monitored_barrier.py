"""A barrier in which rank 0 names the ranks that did not come. Scripts look for Gloo's words."""

import time

from wiresum._communicator import Communicator
from wiresum._errors import DeadlineError, Error

_TAG = 2**32  # PyTorch's own tags have 32 bits.
_SHORTEST_WAIT_SECONDS = 0.001
# Rank 0 alone judges who is late, so the others outwait it.
_GRACE_SECONDS = 1.0


def monitored_barrier(
    comm: Communicator, timeout: float, group_timeout: float, wait_all_ranks: bool
) -> None:
    comm._check_open()
    try:
        if comm.rank == 0:
            _monitor(comm, timeout, wait_all_ranks)
        else:
            _report(comm, max(timeout + _GRACE_SECONDS, group_timeout))
    except BaseException:
        # The ranks are out of step, and the others must hear of it. The group stays open, so that
        # those that came can go on in a new one.
        comm._engine.abort()
        raise


def _monitor(comm: Communicator, timeout: float, wait_all_ranks: bool) -> None:
    if not timeout and comm.size > 1:
        raise DeadlineError("Rank 0 timed out in monitoredBarrier after 0 ms")
    deadline = time.monotonic() + timeout
    reports = {rank: comm.irecv(_token(), rank, _TAG) for rank in range(1, comm.size)}
    missing: dict[int, Error] = {}
    for report in reports.values():
        report._set_timeout(timeout + _GRACE_SECONDS)
    for rank, report in reports.items():
        try:
            report.wait(max(deadline - time.monotonic(), _SHORTEST_WAIT_SECONDS))
        except Error as error:
            missing[rank] = error
            if not wait_all_ranks:
                break
    if missing:
        cause = missing[min(missing)]
        who = f"Rank{'s' * wait_all_ranks} {', '.join(map(str, missing))}"
        why = "" if isinstance(cause, DeadlineError) else f": {cause}"
        raise type(cause)(f"{who} failed to pass monitoredBarrier in {timeout * 1000:.0f} ms{why}")
    for release in [comm.isend(_token(), rank, _TAG) for rank in reports]:
        release.wait()


def _report(comm: Communicator, timeout: float) -> None:
    try:
        works = [comm.isend(_token(), 0, _TAG), comm.irecv(_token(), 0, _TAG)]
        for work in works:
            work._set_timeout(timeout)
        for work in works:
            work.wait()
    except Error as error:
        raise type(error)(
            f"Rank {comm.rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from rank 0: {error}"
        ) from None


def _token() -> bytearray:
    return bytearray(1)
