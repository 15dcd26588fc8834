"""A job measures its own links as it starts, for `links="measure"`."""

import logging
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from wiresum._calls.collectives import Collectives
from wiresum._calls.signature import digest
from wiresum._errors import MismatchError
from wiresum._job.membership import Membership
from wiresum.probe.graph_file import graph_file
from wiresum.probe.meter import LimitReachedError
from wiresum.probe.survey import Settings, take_part
from wiresum.rpc import controller_pb2 as pb

_MOST_SECONDS = 30.0
_TRANSFER_SECONDS = 0.1
_log = logging.getLogger("wiresum")


def measure_links(
    comm: Collectives,
    membership: Membership,
    subgroup: Callable[[list[int]], AbstractContextManager[Collectives]],
    timeout: float,
) -> pb.GivenFile | None:
    """A collective. It gives None if the job has one host, or too many to measure in time.

    Each host's first rank probes in a subgroup, so the job's own counters and windows stay fresh.
    """
    try:
        names = comm.allgather(np.frombuffer(digest(membership.host, 8), np.int64))
    except MismatchError:
        raise MismatchError('some ranks gave links="measure", and others did not') from None
    probers = sorted(np.unique(names, return_index=True)[1].tolist())
    deflated = b""
    if len(probers) > 1 and comm.rank in probers:
        # The other ranks wait in the broadcast meanwhile, and must not time out.
        with subgroup(probers) as group:
            deflated = _probe(group, membership, min(_MOST_SECONDS, timeout / 2))
    (length,) = comm.broadcast(np.array([len(deflated)]))
    if not length:
        return None
    content = np.frombuffer(bytearray(deflated.ljust(length)), np.uint8)
    return pb.GivenFile(name="the measured links", deflated=comm.broadcast(content).tobytes())


def _probe(group: Collectives, membership: Membership, seconds: float) -> bytes:
    """The graph file, on rank 0."""
    settings = Settings(duration=_TRANSFER_SECONDS, seconds=seconds)
    try:
        survey = take_part(group, membership, settings, _log.debug)
    except LimitReachedError:
        _log.warning(
            "wiresum: %g s were too few to measure the links of %d hosts, so the job has no plans. "
            "Give it the file from `wiresum probe` instead",
            seconds,
            group.size,
        )
        return b""
    if not survey:
        return b""
    text = graph_file(survey, ".yaml")
    _log.info("wiresum: measured these links in %.1f s:\n%s", survey.seconds, text)
    return zlib.compress(text.encode())
