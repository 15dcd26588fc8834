"""Decides which controller is primary. As on BMv2, only live streams count and roles do not."""

import asyncio

from finsy.proto import U128, p4r, rpc_code

from wiresum import InputError
from wiresum.softswitch.p4runtime.status import RefusedError

_MOST_CLIENTS = 16

# A stream channel is known by its outbox. An error there ends it with that error, and None without.
Outbox = asyncio.Queue[p4r.StreamMessageResponse | InputError | None]


class Arbiter:
    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        self._election_ids: dict[Outbox, int] = {}

    @property
    def primary(self) -> Outbox | None:
        return max(self._election_ids, key=self._election_ids.__getitem__, default=None)

    def bid(self, client: Outbox, election_id: int) -> None:
        if self._election_ids.get(client) == election_id:
            return
        if election_id in self._election_ids.values():
            # Clients recognise this case by the words "election id" and "used".
            raise InputError(f"election id {election_id} is used by another controller")
        if client not in self._election_ids and len(self._election_ids) == _MOST_CLIENTS:
            message = f"{_MOST_CLIENTS} controllers are connected already"
            raise RefusedError(rpc_code.RESOURCE_EXHAUSTED, message)
        before = self.primary
        self._election_ids[client] = election_id
        self._announce([client] if self.primary is before else list(self._election_ids))

    def leave(self, client: Outbox) -> None:
        was_primary = client is self.primary
        self._election_ids.pop(client, None)
        if was_primary and self._election_ids:
            self._announce(list(self._election_ids))

    def require_primary(
        self, request: p4r.WriteRequest | p4r.SetForwardingPipelineConfigRequest
    ) -> None:
        """With no controller connected, a request that claims no election id is let through."""
        claimed = U128.decode(request.election_id) if request.HasField("election_id") else None
        if claimed != max(self._election_ids.values(), default=None):
            raise RefusedError(rpc_code.PERMISSION_DENIED, "this controller is not the primary")

    def _announce(self, clients: list[Outbox]) -> None:
        highest = max(self._election_ids.values())
        for client in clients:
            update = p4r.MasterArbitrationUpdate(
                device_id=self._device_id, election_id=U128.encode(highest)
            )
            is_primary = self._election_ids[client] == highest
            update.status.code = rpc_code.OK if is_primary else rpc_code.ALREADY_EXISTS
            update.status.message = "primary" if is_primary else "backup"
            client.put_nowait(p4r.StreamMessageResponse(arbitration=update))
