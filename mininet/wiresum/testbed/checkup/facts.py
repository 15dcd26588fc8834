"""What the ranks learn. It travels between them as JSON."""

from dataclasses import dataclass, field


@dataclass
class Path:
    """One direction between two ranks, or a round trip from a rank to a server."""

    source: int
    target: int | str
    """A rank, or a server's name."""
    address: str
    """Where the datagrams were sent."""
    interface_mtu: int
    """That of the interface by which they left."""
    arrives: bool = False
    mtu: int | None = None
    """The largest IP packet that was answered."""
    round_trip: float | None = None
    """The shortest, in seconds."""
    refusal: str = ""
    """Why the sender's kernel would not send them."""


@dataclass
class Rank:
    rank: int
    machine: str
    network: str
    """The same for the ranks of one machine."""
    version: str
    buffer_bytes: int
    controller: str
    """Tells controllers apart, without a secret. Empty if none is named."""
    problems: list[str] = field(default_factory=list)
    """The errors that `init` would raise."""
