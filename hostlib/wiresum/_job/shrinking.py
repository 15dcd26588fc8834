"""A worker's side of `shrink`. The controller decides who goes on."""

import contextlib

import grpc

from wiresum._errors import PeerError
from wiresum._job.membership import Membership, await_update
from wiresum.common.failures import members
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.channel import error_of

# The controller decides once the timeout has passed, and its answer needs time to come.
_ANSWER_SECONDS = 10.0


def join_survivors(
    old: Membership,
    controller: str,
    completed: int,
    failure: tuple[int, int, bytes, bytes],
    timeout: float,
) -> tuple[Membership, pb.Survivors]:
    """`failure` is the old engine's. The new membership shares the old one's session."""
    absent, late = map(members, failure[2:])
    request = pb.ShrinkRequest(
        lease=old.lease, completed=completed, absent=absent, late=late, timeout=timeout
    )
    rank, limit, what = old.lease.rank, timeout + _ANSWER_SECONDS, "the survivors' job"
    old.session.acquire()
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(old.session.release)
        updates = old.stub.Shrink(request, wait_for_ready=True)
        on_failure.callback(updates.cancel)
        try:
            survivors = await_update(updates, "survivors", what, limit).survivors
            if rank not in survivors.ranks:
                raise PeerError(f"rank {rank} cannot shrink: the other ranks have given up on it")
            first = await_update(updates, "admission", what, limit)
        except grpc.RpcError as failure_of_call:
            raise error_of(failure_of_call, controller) from None
        seat = pb.JoinRequest(rank=list(survivors.ranks).index(rank), key=old.lease.key)
        membership = Membership(old.session, updates, first, seat)
        on_failure.pop_all()
        return membership, survivors
