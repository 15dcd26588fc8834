"""What planning may spend: time, and memory."""

import math
import threading
import time
from dataclasses import dataclass, field, replace

from wiresum import DeadlineError, InputError
from wiresum.common.memory import available_memory


@dataclass
class Budget:
    """Solvers stop improving at `end`, or once `stop` is set.

    A first plan that is still being built then has `grace` more seconds.
    """

    end: float = math.inf
    stop: threading.Event = field(default_factory=threading.Event)
    grace: float = 5.0
    _stopped_at: float | None = None

    @classmethod
    def of_seconds(cls, seconds: float, stop: threading.Event | None = None) -> "Budget":
        if not seconds > 0:
            raise InputError(f"the time limit must be positive, not {seconds:g} s")
        return cls(time.monotonic() + seconds, stop or threading.Event(), min(seconds, cls.grace))

    @property
    def left(self) -> float:
        return 0.0 if self.stop.is_set() else max(0.0, self.end - time.monotonic())

    def share(self, fraction: float) -> "Budget":
        """A budget that ends after that fraction of the time left, with the same last moment."""
        kept = self.left * (1 - fraction) if math.isfinite(self.end) else 0.0
        return replace(self, end=self.end - kept, grace=self.grace + kept)

    def check_deadline(self) -> None:
        """Raises once even the grace is over."""
        now = time.monotonic()
        if self.stop.is_set():
            self._stopped_at = self._stopped_at or now
            if now > self._stopped_at + Budget.grace:
                raise DeadlineError("stopped before any plan was complete")
        if now > self.end + self.grace:
            raise DeadlineError(
                "no plan was complete at the time limit: raise it, or use fewer chunks"
            )


def require_memory(what: str, needed: float, remedy: str) -> None:
    available = available_memory()
    if needed > available:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available: {remedy}"
        )
