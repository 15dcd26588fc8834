"""Ranks that speak to the controller themselves, with no library to look after their leases."""

from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import PROTOCOL


def admitted(stub, size, name="bare", hosts=None):
    """Each rank's stream and lease, once the job runs. Ranks on one of `hosts` share memory."""
    keys = [f"key {rank}".encode() for rank in range(size)]
    terms = {"job": name, "size": size, "udp_port": 9, "protocol": PROTOCOL}
    terms["machine"] = b"shared" if hosts else b""
    streams = [
        stub.Join(
            pb.JoinRequest(rank=rank, key=key, host=hosts and hosts[rank], **terms), timeout=60
        )
        for rank, key in enumerate(keys)
    ]
    updates = [next(u for u in stream if u.HasField("admission")) for stream in streams]
    return streams, [
        pb.Lease(epoch=update.admission.epoch, rank=rank, key=keys[rank], receipt=update.receipt)
        for rank, update in enumerate(updates)
    ]
