"""Multicast groups."""

import copy
from collections.abc import Iterator

from finsy.proto import p4r, rpc_code

from wiresum import InputError
from wiresum.softswitch.datapath import Datapath
from wiresum.softswitch.entries import ExistsError, MissingError
from wiresum.softswitch.p4runtime.status import RefusedError

_LAST_GROUP = 32767  # As on BMv2.


class Groups:
    def __init__(self, datapath: Datapath) -> None:
        self._datapath = datapath
        # A port can be given in either of two fields, and a read must use the same one.
        self._written: dict[int, p4r.MulticastGroupEntry] = {}

    def write(self, kind: p4r.Update.Type.ValueType, group: p4r.MulticastGroupEntry) -> None:
        number = group.multicast_group_id
        if not 1 <= number <= _LAST_GROUP:
            code = rpc_code.OUT_OF_RANGE if number else rpc_code.INVALID_ARGUMENT
            raise RefusedError(code, f"multicast groups go from 1 to {_LAST_GROUP}, not {number}")
        if kind != p4r.Update.INSERT:
            self._find(number)
        elif number in self._written:
            raise ExistsError(f"multicast group {number} already exists")
        if kind == p4r.Update.DELETE:
            self._datapath.delete_group(number)
            del self._written[number]
            return
        replicas = [(_port(replica), replica.instance) for replica in group.replicas]
        self._datapath.set_group(number, replicas)
        self._written[number] = copy.deepcopy(group)

    def read(self, wanted: p4r.MulticastGroupEntry) -> Iterator[p4r.Entity]:
        number = wanted.multicast_group_id
        for group in [self._find(number)] if number else self._written.values():
            entity = p4r.Entity()
            entity.packet_replication_engine_entry.multicast_group_entry.CopyFrom(group)
            yield entity

    def _find(self, number: int) -> p4r.MulticastGroupEntry:
        if number not in self._written:
            raise MissingError(f"there is no multicast group {number}")
        return self._written[number]


def _port(replica: p4r.Replica) -> int:
    if replica.HasField("egress_port"):
        return replica.egress_port
    if not replica.port:
        raise InputError("a replica needs a port")
    return int.from_bytes(replica.port)
