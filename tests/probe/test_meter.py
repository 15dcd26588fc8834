import pytest

from wiresum.probe.meter import LimitReachedError, Meter, rate_of


class SteadyAgent:
    """Every flow gets 8 Mbit/s."""

    sent = 0

    def call_all(self, task, flows):
        self.sent += sum(size for _, _, size in flows)
        return {target: [(0, 0), (size / 1e6, size)] for _, target, size in flows}


class TurnTakingAgent:
    """Three flows share 8 Mbit/s, and each rests for a third of the time."""

    def call_all(self, task, flows):
        rests = {1: (0.25, 0.5), 2: (0.5, 0.75), 3: (0.75, 1)}
        return {
            target: [(0, 0), (a, 5e5 * a), (b, 5e5 * a), (1, 5e5 * (1 - b + a))]
            for target, (a, b) in rests.items()
        }


def test_a_slow_start_and_a_stall_leave_the_median_alone():
    samples = [(0, 0), (0.2, 10), (0.9, 710), (1.0, 710)]
    spread = rate_of(samples, 1.0)
    assert (spread.median, spread.high) == (pytest.approx(8000), pytest.approx(8000))
    assert spread.low < 7000


def test_a_transfer_that_is_over_at_once_has_a_rate():
    assert rate_of([(0.001, 0), (0.002, 1000), (0.01, 1000)], 0.01).median == pytest.approx(8e5)


def test_what_arrives_after_the_other_flows_have_ended_does_not_count():
    assert rate_of([(0, 0), (1.0, 0), (2.0, 1000)], 1.0).median < 10


def test_flows_that_take_turns_add_up_to_their_link():
    meter = Meter(TurnTakingAgent(), hosts=4, seconds=1, limit=10**9)
    rates = meter.together(dict.fromkeys([(0, 1), (0, 2), (0, 3)], 3e6))
    assert sum(rates.values()) == pytest.approx(8e6)


def test_traffic_stays_within_the_limit():
    agent = SteadyAgent()
    meter = Meter(agent, hosts=2, seconds=10, limit=2_000_000)
    assert [meter.alone(pair).median for pair in ((0, 1), (1, 0))] == pytest.approx([8e6, 8e6])
    assert agent.sent <= 1_000_000
    with pytest.raises(LimitReachedError):
        [meter.together({(0, 1): 8e6, (1, 0): 8e6}) for _ in range(4)]
    assert 1_500_000 < agent.sent == meter.sent <= 2_000_000
