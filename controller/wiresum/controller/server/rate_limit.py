"""Limits how often each client machine may call."""

from wiresum import ControllerError

BURST = 4096
CALLS_A_SECOND = 1000


class TooManyCallsError(ControllerError):
    """The same call may succeed later."""


class RateLimit:
    """A token bucket for each client machine."""

    def __init__(self) -> None:
        self._clear_at: dict[str, float] = {}  # when each client will have its whole burst again
        self._swept = 0.0

    def admit(self, client: str, now: float) -> None:
        if now - self._swept > BURST / CALLS_A_SECOND:
            self._clear_at = {name: at for name, at in self._clear_at.items() if at > now}
            self._swept = now
        clear_at = max(self._clear_at.get(client, now), now) + 1 / CALLS_A_SECOND
        if clear_at - now > BURST / CALLS_A_SECOND:
            raise TooManyCallsError(
                f"this machine made more than {CALLS_A_SECOND} calls a second to the controller"
            )
        self._clear_at[client] = clear_at
