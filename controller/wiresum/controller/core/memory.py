"""Accounts for each switch's aggregation memory: its pool of slots and its jobs' tickets."""

from collections.abc import Iterator, Mapping

from wiresum import InputError, p4
from wiresum.controller.topology import Switch

DEFAULT_MEMORY = 10_000_000
# A shortage of tickets shrinks a window no further: a smaller one would cost more than it saves.
_LEAST_WINDOW = 16
# A job gets at most one in this many tickets, since they come out of the same bytes as slots.
_JOBS_WORTH_OF_TICKETS = 16


class SwitchMemory:
    """One switch's tickets and slots. Its own limit overrides the fabric's `memory` or `slots`."""

    def __init__(
        self, switch: Switch, profile: p4.Profile, *, memory: int | None, slots: int | None
    ) -> None:
        if not switch.aggregate:
            slots = 0
        elif switch.memory is not None or switch.slots is not None:
            memory, slots = switch.memory, switch.slots
        if slots is not None and not 0 <= slots <= profile.slots:
            raise InputError(
                f"switch {switch.name} cannot have {slots} slots: "
                f"the {profile.name} profile has 0 to {profile.slots}"
            )
        self._profile = profile
        self._fixed_slots = slots
        self._bytes = DEFAULT_MEMORY if memory is None else memory
        self._ranges: dict[int, int] = {}  # the length of each reserved range, by its first ticket
        if slots is None:
            # Tickets are useless without slots, so they get at most half, and never the last slot.
            room = max(0, min(self._bytes // 2, self._bytes - profile.slot_bytes))
            self._ticket_limit = min(p4.TICKETS, room // p4.TICKET_BYTES)
        else:
            self._ticket_limit = p4.TICKETS if slots else 0
        self._update_totals()

    def offer(self, wanted: int) -> int:
        """The window, up to `wanted`, for which there are tickets here; 0 if there is no room."""
        least = min(wanted, _LEAST_WINDOW)
        if self._longest_gap < least:
            return 0
        # Leaving half of what is free lets many later jobs in.
        fair = self._ticket_limit // _JOBS_WORTH_OF_TICKETS
        room = max(least, min(wanted, fair, self._longest_gap, self._free_tickets // 2))
        return 1 << (room.bit_length() - 1)

    def slots_after_admitting(self, wanted: int) -> int:
        """The slots that remain once a job has taken the tickets of `offer(wanted)`."""
        return self._slots_beside(self.ticket_bytes + self.offer(wanted) * p4.TICKET_BYTES)

    def window_to_await(self, wanted: int) -> int:
        """The window, up to `wanted`, for which there will be room once any job has left."""
        return min([wanted, *self._ranges.values()])

    def has_room(self, window: int) -> bool:
        return self._longest_gap >= window

    def claim(self, first_ticket: int, window: int) -> bool:
        """Takes a given range of tickets, if it is free."""
        if free := any(0 <= first_ticket - at <= length - window for at, length in self._gaps()):
            self._ranges[first_ticket] = window
            self._update_totals()
        return free

    def reserve(self, window: int) -> int:
        """Takes the tightest range of tickets that fits, and returns its first."""
        _, first = min((length, first) for first, length in self._gaps() if length >= window)
        self._ranges[first] = window
        self._update_totals()
        return first

    def release(self, first_ticket: int) -> None:
        del self._ranges[first_ticket]
        self._update_totals()

    def _update_totals(self) -> None:
        """Caches the figures that every job on the switch reads far more often than they change."""
        taken = sum(self._ranges.values())
        self.ticket_bytes, self._free_tickets = taken * p4.TICKET_BYTES, self._ticket_limit - taken
        self.slots = self._slots_beside(self.ticket_bytes)
        self._longest_gap = max(length for _, length in self._gaps())

    def _slots_beside(self, ticket_bytes: int) -> int:
        if self._fixed_slots is not None:
            return self._fixed_slots
        return min(self._profile.slots, (self._bytes - ticket_bytes) // self._profile.slot_bytes)

    def _gaps(self) -> Iterator[tuple[int, int]]:
        start = 0
        for first, length in sorted(self._ranges.items()):
            yield start, first - start
            start = first + length
        yield start, self._ticket_limit - start


def reserve_tickets(
    switches: Mapping[str, SwitchMemory], wanted: int
) -> tuple[int, dict[str, int]]:
    """A job's window, and its first ticket on each of `switches` that has room."""
    offers = {name: offer for name, memory in switches.items() if (offer := memory.offer(wanted))}
    full = [memory for name, memory in switches.items() if name not in offers]
    window = min([wanted, *offers.values(), *(memory.window_to_await(wanted) for memory in full)])
    return window, {name: switches[name].reserve(window) for name in offers}
