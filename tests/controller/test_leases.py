"""Which ranks are called silent and which dead, in virtual time."""

import pytest

from support.planes import admit, all_entries
from wiresum.cli.reports.views import draw_jobs
from wiresum.controller.core.base import TICK_SECONDS
from wiresum.controller.core.events import EventDetector, EventLog
from wiresum.controller.core.jobs import LEASE_SECONDS, LONGEST_SILENCE_SECONDS, JobState, RankState
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.server.cabled_queries import CabledQueries
from wiresum.controller.topology import load_topology

PAST_A_LEASE = LEASE_SECONDS + 2 * TICK_SECONDS


class Bench:
    """A running job of two ranks, on a control plane with a clock."""

    def __init__(self):
        self.plane = ControlPlane(load_topology("star:2"), wall_clock=1e9)
        self.empty = all_entries(self.plane)
        self.job = admit(self.plane, ["h1", "h2"], "job")
        self.now = 0.0
        self._log = EventLog(lambda: self.now)
        self._detector = EventDetector(self._log)
        self._detector.adopt(self.job, "")

    def run(self, seconds, renewing=()):
        for _ in range(int(seconds / TICK_SECONDS)):
            self.now += TICK_SECONDS
            self.plane.tick(self.now)
            for rank in renewing:
                self.plane.renew(self.job.epoch, rank, self.now)
            self.events()

    def close(self, rank):
        self.plane.disconnect(self.job.epoch, rank, self.now)

    def events(self):
        self._detector.notice_job(self.job, "")
        return [event.message for event in self._log.after(0)]

    @property
    def verdict(self):
        return {"lost": self.job.lost, "silent": self.job.silent}


@pytest.fixture
def bench():
    return Bench()


def test_a_stopped_rank_is_silent_keeps_its_place_and_comes_back(bench):
    entries = all_entries(bench.plane)
    bench.run(LEASE_SECONDS, renewing=[0])
    assert bench.verdict == {"lost": [], "silent": []}
    bench.run(2 * LONGEST_SILENCE_SECONDS, renewing=[0])
    assert bench.verdict == {"lost": [], "silent": [1]}
    assert all_entries(bench.plane) == entries
    bench.run(TICK_SECONDS, renewing=[0, 1])
    assert bench.verdict == {"lost": [], "silent": []}
    assert bench.events() == ["rank 1 of job fell silent", "rank 1 of job came back"]


def test_the_list_of_jobs_names_silent_ranks(bench):
    bench.run(PAST_A_LEASE, renewing=[0])
    jobs = CabledQueries(bench.plane, {}).jobs(finished=False, now=bench.now)
    assert "job has silent ranks: rank 1." in draw_jobs(jobs).renderables


def test_a_silent_rank_outlasts_a_dead_one(bench):
    entries = all_entries(bench.plane)
    bench.run(PAST_A_LEASE, renewing=[0])
    bench.close(0)
    assert bench.verdict == {"lost": [0], "silent": [1]}
    assert all_entries(bench.plane) == entries
    bench.run(TICK_SECONDS, renewing=[1])
    assert bench.verdict == {"lost": [0], "silent": []}


def test_a_stopped_rank_that_is_killed_is_dead_at_once(bench):
    bench.run(PAST_A_LEASE, renewing=[0])
    bench.close(1)
    assert bench.verdict == {"lost": [1], "silent": []}
    assert bench.events() == ["rank 1 of job fell silent", "rank 1 of job died"]


def test_a_connection_that_times_out_is_no_death(bench):
    bench.run(LONGEST_SILENCE_SECONDS + 60, renewing=[0])
    bench.close(1)
    assert bench.verdict == {"lost": [], "silent": [1]}
    bench.plane.depart(bench.job.epoch, 0, RankState.LEFT, bench.now)
    assert all_entries(bench.plane) == bench.empty


def test_a_suspended_job_goes_on(bench):
    entries = all_entries(bench.plane)
    bench.run(LONGEST_SILENCE_SECONDS / 2)
    assert bench.verdict == {"lost": [], "silent": [0, 1]}
    bench.run(LONGEST_SILENCE_SECONDS, renewing=[0, 1])
    assert bench.verdict == {"lost": [], "silent": []}
    assert all_entries(bench.plane) == entries


def test_a_job_whose_machines_have_vanished_gives_everything_back(bench):
    bench.run(LONGEST_SILENCE_SECONDS)
    assert bench.job.state is JobState.FINISHED
    assert bench.job in bench.plane.take_changes().records
    assert all_entries(bench.plane) == bench.empty
    assert bench.events()[-1] == "job was given up, with rank 0, rank 1 silent"


@pytest.mark.parametrize("before", [0, 10])
@pytest.mark.parametrize("stops", [[300], [3600], [9] * 4])
def test_no_lease_expires_because_the_controller_was_stopped(bench, before, stops):
    bench.run(before, renewing=[0, 1])
    for seconds in stops:
        bench.now += seconds
        bench.plane.tick(bench.now)
    assert bench.verdict == {"lost": [], "silent": []}
    bench.run(PAST_A_LEASE, renewing=[0])
    assert bench.verdict == {"lost": [], "silent": [1]}
