"""What a seed decides about a routed network."""

from wiresum import p4
from wiresum.testbed.routed.layout import Machine, Trunk
from wiresum.testbed.simulator.campaign.drawing import Dice
from wiresum.testbed.simulator.campaign.scenario import SLOTS, WEATHERS, Mishap, Scenario
from wiresum.testbed.simulator.routed.simulation import LEAST_MTU, MOST_MTU, RoutedSimulation

# Each choice with its weight.
_WORKERS = {2: 6, 4: 30, 8: 12, 32: 1}
_SITES = {1: 4, 2: 5, 3: 1}
_SPEEDS: dict[float, int] = {1: 8, 0.1: 1, 4.5: 1}
_SPARE_SPEEDS = _SPEEDS | {4.5: 8}
_SERVERS = {0: 7, 1: 6, 2: 4, 4: 3}
_MTUS = {LEAST_MTU: 2, 1460: 4, 1500: 3, MOST_MTU: 2, None: 3}
_WINDOWS = {1: 3, 2: 12, 4: 20, 8: 20, 16: 20, 64: 20, 128: 5}
_CHUNKS = {1: 3, 8: 5, 32: 2}
# A server's share of the chunks starts small, so a short sum would hardly reach it.
_SERVED_CHUNKS = {8: 2, 32: 4, 128: 3, 256: 1}
_MOST_CHUNKS = 768  # Over all ranks.
_MOST_WINDOWS = 8  # Each may cost a timeout.
_SERVER_MISHAPS = (Mishap.SERVER_JOINS, Mishap.SERVER_LEAVES, Mishap.SERVER_DIES)


def draw_mtu(dice: Dice) -> int:
    return dice.pick(_MTUS) or round(dice.spread(LEAST_MTU, MOST_MTU))


class RoutedScenario(Scenario):
    """`servers` has the slots of each machine that may run one, and `serving` those that do."""

    profile = p4.STANDARD
    _windows = _WINDOWS

    def __init__(self, seed: int) -> None:
        dice = Dice(f"{seed} routed")
        self._seed = seed
        self.weather = dice.pick(WEATHERS)
        # Planning is slow, so jobs with plans keep to one network, whose plans are cached.
        is_plain = self._can_plan = dice.happens(0.15)
        self.rate = 10**9 if is_plain else dice.choice((10**8, 10**8, 10**9, 10**10))
        self.delay = dice.spread(1e-6, 3e-4)
        self.mtu, self.ipv6 = draw_mtu(dice), dice.happens(0.3)
        workers = 4 if is_plain else dice.pick(_WORKERS)
        self.host_names = [f"h{number + 1}" for number in range(workers)]
        spares = [f"s{number + 1}" for number in range(dice.pick(_SERVERS))]
        # A worker's machine may run a server too.
        homes = {dice.choice(self.host_names) if dice.happens(0.1) else s: None for s in spares}
        self.servers = {name: dice.pick(SLOTS) or dice.choice((0, 64)) for name in homes}
        self.serving = [name for name in self.servers if dice.happens(0.85)]
        sites = 1 if is_plain else dice.pick(_SITES)
        # A packet that spans two datagrams needs both, so each wire counts twice.
        self._draw_faults(dice, seed, hops=2 * (4 if sites == 1 else 12))
        self.machines = []
        for name in (*self.host_names, *spares):
            speeds = _SPARE_SPEEDS if name in spares else {1.0: 1} if is_plain else _SPEEDS
            rate = round(self.rate * dice.pick(speeds))
            self.machines.append(Machine(name, rate, dice.randrange(sites), self._seconds(rate)))
        rate = self.rate // dice.choice((1, 10))
        mtu = draw_mtu(dice) if dice.happens(0.3) else None
        self.trunk = Trunk(rate, dice.choice((1e-4, 0.004, 0.004, 0.02)), self._seconds(rate), mtu)
        self.news_time = dice.choice((0, 0, 1e-3, 0.05))
        self.eagerness = dice.spread(0.02, 1) if dice.happens(0.6) else 0
        self.has_twin = self.eagerness > 0 and dice.happens(0.2)
        self._draw_jobs(dice)

    def simulation(self, traces: bool) -> RoutedSimulation:
        """The network, with its first servers joining."""
        simulation = RoutedSimulation(
            self.machines,
            trunk=self.trunk,
            mtu=self.mtu,
            ipv6=self.ipv6,
            delay=self.delay,
            seed=self._seed,
            write_time=self.write_time,
            news_time=self.news_time,
            traces=traces,
        )
        for name in self.serving:
            simulation.start_server(name, slots=self.servers[name])
        return simulation

    def _seconds(self, rate: int) -> float:
        """The length of a queue on such a link."""
        return min(self.queue * max(self.mtu, 1500) * 8 / rate, 10)

    def _describe_network(self) -> str:
        machines = ", ".join(f"{m.name} at {m.rate:g} in site {m.site}" for m in self.machines)
        return (
            f"a routed network: {machines}\n{self.trunk}, MTU {self.mtu}, IPv{4 + 2 * self.ipv6}\n"
            f"slots {self.servers}, serving {self.serving}, news within {self.news_time:g} s, "
            f"an intruder at {self.eagerness:.2g}"
        )

    def _passing_mishaps(self, dice: Dice) -> list[Mishap]:
        kinds = [Mishap.PARTITION, Mishap.PAUSE, Mishap.NEW_MTU]
        kinds += _SERVER_MISHAPS * 2 if self.servers else ()
        return dice.choices(kinds, k=dice.randint(0, 3)) if self.loses else []

    def _chunks(self, dice: Dice, window: int, ranks: int) -> int:
        chunks = dice.pick(_SERVED_CHUNKS if self.servers else _CHUNKS)
        return max(window, min(chunks, _MOST_CHUNKS // ranks, _MOST_WINDOWS * window))
