"""Decides what to bid for a switch, so that a live primary keeps it and a vanished one does not.

BMv2 never closes the stream of a controller that lost power. A primary that lives sends
packet-outs, which the switch counts, so a backup can tell the two apart by reading that counter.
"""

import secrets

HEARTBEAT_SECONDS = 5.0
# Controllers that find no primary all bid this, so that a switch refuses all but the first.
LEAST_PRIMARY_ID = 10
_MISSED_HEARTBEATS = 3


def backup_id() -> int:
    """Below any primary's. It varies, since a switch refuses an id that some stream holds."""
    return 1 + secrets.randbelow(LEAST_PRIMARY_ID - 1)


class PrimaryWatch:
    """Follows another controller's signs of life on one switch."""

    def __init__(self) -> None:
        self._signs: tuple[int, int] | None = None
        self._seen_at = 0.0
        self._silence = 0.0

    def has_vanished(self, election_id: int, packet_outs: int, now: float) -> bool:
        if (election_id, packet_outs) == self._signs:
            # Over a long gap in the watch, the switch itself may have been stopped.
            self._silence += min(now - self._seen_at, HEARTBEAT_SECONDS)
        else:
            self._signs, self._silence = (election_id, packet_outs), 0.0
        self._seen_at = now
        return self._silence > _MISSED_HEARTBEATS * HEARTBEAT_SECONDS
