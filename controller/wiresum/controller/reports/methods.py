"""The methods of the generated classes. A report inherits from the class of its name here."""

from typing import Any


class Fabric:
    switches: tuple[Any, ...]

    @property
    def ready(self) -> bool:
        """Whether every switch is connected and programmed."""
        return all(switch.ready for switch in self.switches)


class HostStatus:
    jobs: tuple[str, ...]

    @property
    def idle(self) -> bool:
        """Whether no job has a rank on this host."""
        return not self.jobs


class JobCounters:
    switches: tuple[Any, ...]

    def total(self, counter: str) -> int:
        """The sum over the job's switches of one counter, named as in `wiresum.p4.EVENTS`."""
        return sum(usage.counters[counter] for usage in self.switches)
