"""Reads what workers and servers send."""

import hashlib
import hmac
import math

from wiresum import ControllerError, InputError
from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.jobs import Terms
from wiresum.controller.core.peers import Peer
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import AUTO, PROTOCOL

_LONGEST_LIFE_SECONDS = 1e12  # Keeps sums of reported times finite.
_LONGEST_LIST = 1024
_SIGNATURE_BYTES = 16


def require_protocol(request: pb.JoinRequest | pb.ServerRequest) -> None:
    if (protocol := request.protocol or 1) != PROTOCOL:
        who, machine = "the server", "server"
        if isinstance(request, pb.JoinRequest):
            who, machine = f"rank {request.rank}", "worker"
        raise ControllerError(
            f"{who} speaks protocol {protocol}, but the controller and its switches "
            f"speak protocol {PROTOCOL}: upgrade wiresum on the "
            + ("controller" if protocol > PROTOCOL else machine)
        )


def terms_of(request: pb.JoinRequest) -> Terms:
    return Terms(
        request.size,
        AUTO if request.automatic_priority else request.priority,
        request.quota if request.HasField("quota") else None,
        request.window if request.HasField("window") else None,
        request.guarantee,
    )


def peer_of(message: pb.Peer, label: str = "") -> Peer:
    return Peer(label or message.host, message.ip, message.udp_port, message.beside_controller)


def report_of(lease: pb.Lease) -> RankReport | None:
    if not lease.HasField("report"):
        return None
    values = {field.name: value for field, value in lease.report.ListFields()}
    if not all(0 <= value < math.inf for value in values.values()):
        raise InputError(f"rank {lease.rank} reported a figure that is negative or not finite")
    report = RankReport(**values)
    if max(report.elapsed, report.communicating) > _LONGEST_LIFE_SECONDS:
        raise InputError(f"rank {lease.rank} reported more time than can have passed")
    return report


def vitals_of(lease: pb.Lease) -> pb.Vitals | None:
    """A copy without the spans, since any part of a request would keep all of it in memory.

    None if they are damaged. They serve only to explain a job, so that must cost no lease.
    """
    vitals = pb.Vitals()
    vitals.CopyFrom(lease.vitals)
    times = [value for _, value in vitals.ListFields() if isinstance(value, float)]
    times += [time for span in vitals.spans for time in (span.began, span.agreed, span.ended)]
    times += [sender.delay for sender in vitals.senders]
    if (
        not all(0 <= time < _LONGEST_LIFE_SECONDS for time in times)
        or max(len(vitals.spans), len(vitals.senders)) > _LONGEST_LIST
        or any(len(span.signature) != _SIGNATURE_BYTES for span in vitals.spans)
    ):
        return None
    vitals.ClearField("spans")
    vitals.DiscardUnknownFields()
    return pb.Vitals.FromString(vitals.SerializeToString())


def require_key(lease: pb.Lease, key_digest: str) -> None:
    if not hmac.compare_digest(key_digest.encode(), digest(lease.key).encode()):
        raise ControllerError(f"the lease of rank {lease.rank} belongs to another process")


def digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()
