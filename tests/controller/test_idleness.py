"""Many idle jobs, as open subgroups are, on a control plane in virtual time."""

from support.planes import admit
from wiresum.controller.core.activity import RankReport
from wiresum.controller.core.jobs import RankState, watched
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.topology import load_topology


def test_idle_jobs_renew_rarely_and_take_nobodys_tickets_until_they_wake():
    plane = ControlPlane(load_topology("star:2"), wall_clock=0)
    jobs = [admit(plane, ["h1", "h2"], name=f"job{number}") for number in range(100)]
    seated = [job for job in jobs if job.layout.first_tickets]
    last, renewals = jobs[-1], 0
    assert last not in seated

    def run(seconds, communicating):
        nonlocal renewals
        for now in seconds:
            plane.tick(now)
            for job in plane.take_changes().jobs:
                renewals += job is last
                for rank in job.members:
                    report = RankReport(now, communicating(now) if job is last else 0)
                    plane.renew(job.epoch, rank, now, report)

    run(range(2, 100, 2), lambda now: 0)
    assert 10 < renewals < 16
    assert watched(jobs) == jobs[:8]
    assert [job for job in jobs if job.layout.first_tickets] == seated
    assert {member.state for job in jobs for member in job.members.values()} == {RankState.LIVE}

    run(range(100, 142, 2), lambda now: now / 10)
    assert last in watched(jobs)
    assert last.layout.first_tickets
