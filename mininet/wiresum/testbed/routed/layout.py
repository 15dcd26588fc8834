"""What a routed network is made of. Rates are bits of frames a second, and times are seconds."""

from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface

CLOUD_MTU = 1460
USUAL_QUEUE = 0.05


@dataclass(frozen=True)
class Machine:
    name: str
    rate: int | None = 10**8
    """Of its link, in each direction. None leaves it unshaped."""
    site: int = 0
    queue: float = USUAL_QUEUE
    """How long a frame may wait at either end of its link."""
    interfaces: int = 1
    """Each has a link and a subnet. Its name and its default route belong to eth0."""


@dataclass(frozen=True)
class Trunk:
    """The link from the first site's router to each other site's."""

    rate: int | None = None
    delay: float = 0.0
    """In each direction."""
    queue: float = USUAL_QUEUE
    mtu: int | None = None
    """By default, the network's."""


@dataclass(frozen=True)
class Subnet:
    """Two ends of a link: the router is the first address, and a machine or a router the second."""

    group: int
    number: int
    ipv6: bool

    def end(self, which: int) -> IPv4Interface | IPv6Interface:
        if self.ipv6:
            return IPv6Interface(f"fd00:0:{self.group}:{self.number}::{which}/64")
        return IPv4Interface(f"10.{self.group}.{self.number}.{which}/24")
