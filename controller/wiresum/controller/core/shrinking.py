"""Decides who goes on after a job has lost ranks, and makes a job of them.

The decision and the new job are one step. So a rank that dies is either outside that job or dead
within it, and all survivors get the same answer whenever it dies.
"""

from collections import Counter
from dataclasses import dataclass, replace

from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import ManagedJob, Member, RankState
from wiresum.rpc.limits import MAX_NAME_LENGTH

# A rank that was blamed may only have been waiting for another, and then answers within this.
GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Answer:
    """One rank's call of `shrink`."""

    completed: int  # collectives
    absent: frozenset[int]  # The ranks that its error named as not answering,
    late: frozenset[int]  # and as not having made the call.
    given: float
    deadline: float
    udp_port: int


@dataclass(frozen=True)
class Outcome:
    successor: ManagedJob | None  # None if nobody goes on
    survivors: tuple[int, ...]  # their old ranks, in order
    completed: int


class RollCall:
    """Collects the answers of one job's ranks. Call `decide` until it gives the outcome."""

    def __init__(self, plane: Plane, job: ManagedJob) -> None:
        self.answers: dict[int, Answer] = {}
        self.outcome: Outcome | None = None
        self._plane = plane
        self._job = job
        self._is_superseded = _is_superseded(job, plane)

    def decide(self, now: float) -> Outcome | None:
        if self.outcome is None:
            present = {rank for rank, member in self._job.members.items() if member.present}
            answers = {rank: self.answers[rank] for rank in sorted(present & self.answers.keys())}
            if self._is_superseded:
                self.outcome = self._replace_job({}, now)
            elif answers and _has_heard_enough(answers, present, now):
                self.outcome = self._replace_job({r: answers[r] for r in _survivors(answers)}, now)
        return self.outcome

    def _replace_job(self, survivors: dict[int, Answer], now: float) -> Outcome:
        old, successor = self._job, None
        # The others leave too, or one that woke later would go on alone as a second survivor.
        for rank in [rank for rank, member in old.members.items() if member.present]:
            self._plane.depart(old.epoch, rank, RankState.LEFT, now)
        suffix = f".{old.epoch:x}"
        name = old.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
        for new_rank, (rank, answer) in enumerate(survivors.items()):
            was = old.members[rank]
            member = Member(
                was.host,
                answer.udp_port,
                now,
                key_digest=was.key_digest,
                machine=old.domains[rank : rank + 1],  # They keep the memory that they share.
                peer=was.peer,
                site=was.site,
            )
            terms = replace(old.terms, size=len(survivors))
            successor = self._plane.admit(name, new_rank, terms, member, now)
            successor.override = old.override
        completed = min((answer.completed for answer in survivors.values()), default=0)
        return Outcome(successor, tuple(survivors), completed)


def _is_superseded(job: ManagedJob, plane: Plane) -> bool:
    """Whether some of its ranks have gone on already. They keep their keys when they do.

    A rank that was left out can restore such a job, once the controller has forgotten its end.
    """
    keys = _keys(job)
    return any(_keys(other) < keys for other in plane.jobs.values() if other.members)


def _keys(job: ManagedJob) -> set[str]:
    return {member.key_digest for member in job.members.values()}


def _has_heard_enough(answers: dict[int, Answer], present: set[int], now: float) -> bool:
    """A rank that is merely busy is waited for. One that half the job has given up on is not."""
    missing = present - answers.keys()
    if not missing or now >= min(answer.deadline for answer in answers.values()):
        return True
    blame = Counter(rank for answer in answers.values() for rank in answer.absent | answer.late)
    return all(2 * blame[rank] >= len(present) for rank in missing) and (
        now >= max(answer.given for answer in answers.values()) + GRACE_SECONDS
    )


def _survivors(answers: dict[int, Answer]) -> list[int]:
    """Those of the answering ranks that go on together."""
    # If each of them was itself blamed, the rest of the job may have gone on without them.
    if all(rank in answer.absent | answer.late for rank, answer in answers.items()):
        return []
    # A few that reach the controller but not their peers would only break the new job too.
    blame = Counter(rank for answer in answers.values() for rank in answer.absent)
    reachable = [rank for rank in answers if 2 * blame[rank] <= len(answers)]
    return reachable if 2 * len(reachable) > len(answers) else list(answers)
