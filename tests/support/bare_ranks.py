"""Ranks that speak to the controller themselves, with no library to look after their leases."""

from wiresum.rpc import controller_pb2 as pb


def admitted(stub, size, name="bare"):
    """Each rank's stream and lease, once the job runs."""
    keys = [f"key {rank}".encode() for rank in range(size)]
    streams = [
        stub.Join(pb.JoinRequest(job=name, rank=rank, size=size, udp_port=9, key=key), timeout=60)
        for rank, key in enumerate(keys)
    ]
    updates = [next(u for u in stream if u.HasField("admission")) for stream in streams]
    return streams, [
        pb.Lease(epoch=update.admission.epoch, rank=rank, key=keys[rank], receipt=update.receipt)
        for rank, update in enumerate(updates)
    ]
