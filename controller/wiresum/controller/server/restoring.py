"""Gives ranks their receipts, and restores forgotten jobs from them."""

import time
from collections.abc import Iterable
from dataclasses import replace

from wiresum import ControllerError, InputError
from wiresum.controller.core.base import Plane
from wiresum.controller.core.jobs import ManagedJob, RankState, protocol_problem
from wiresum.controller.core.receipts import Receipt, Signer
from wiresum.controller.server.observer import Observer
from wiresum.controller.server.requests import require_key
from wiresum.controller.store.checkpointer import Checkpointer
from wiresum.rpc import controller_pb2 as pb


class Restorer:
    def __init__(
        self, plane: Plane, checkpointer: Checkpointer, observer: Observer, signer: Signer
    ) -> None:
        self._plane = plane
        self._checkpointer = checkpointer
        self._observer = observer
        self._signer = signer
        self._receipts: dict[ManagedJob, bytes] = {}

    def notice_changes(self, jobs: Iterable[ManagedJob]) -> None:
        for job in jobs:
            self._receipts.pop(job, None)

    def receipt(self, job: ManagedJob) -> bytes:
        if job not in self._receipts:
            count = self._plane.saved_fabric().epoch_count or 0
            self._receipts[job] = self._signer.sign(Receipt(self._checkpointer.record(job), count))
        return self._receipts[job]

    def restore(self, lease: pb.Lease) -> None:
        """Does nothing for a receipt that gives this rank no place in this epoch."""
        receipt = self._signer.read(lease.receipt)
        saved = receipt.job
        # A stopped rank's receipt does not say what has happened since.
        for old in self._plane.finished:
            if old.epoch == saved.epoch and old.terms == saved.terms:
                newer = self._checkpointer.record(old)
                saved = replace(saved, members=newer.members, override=newer.override)
        member = saved.members[lease.rank] if lease.rank < saved.terms.size else None
        if saved.epoch != lease.epoch or member is None or member.state is RankState.LEFT:
            return
        require_key(lease, member.key_digest)
        try:
            if problem := protocol_problem(saved.protocol):
                raise InputError(problem)
            job = self._plane.restore_job(
                saved, now=time.monotonic(), wall_clock=time.time(), epoch_count=receipt.epoch_count
            )
        except InputError as error:
            problem = f"rank {lease.rank} cannot restore {saved.name}: {error}"
            self._observer.announce("failure", problem, saved.name)
            raise ControllerError(problem) from None
        self._plane.schedule()
        self._observer.notice_restored(job, lease.rank)
