"""Whether a schedule's chunks are all that its jobs' collectives ask for."""

from collections import defaultdict

from wiresum.common.schedule import Chunk, PlannedJob, Schedule
from wiresum.planner.checker.links import TOLERANCE, InvalidPlanError

_Ends = tuple[set[str], set[str]]


def check_demand(schedule: Schedule, hosts: set[str]) -> None:
    found: list[dict[int, list[Chunk]]] = [defaultdict(list) for _ in schedule.jobs]
    for number, chunk in enumerate(schedule.chunks):
        if not 0 <= chunk.job < len(found):
            raise InvalidPlanError(f"chunk {number} belongs to no job")
        if not chunk.origins or not hosts.issuperset(chunk.origins + chunk.targets):
            raise InvalidPlanError(f"chunk {number} does not start and end at hosts")
        found[chunk.job][chunk.block].append(chunk)
    for job, blocks in zip(schedule.jobs, found, strict=True):
        if not job.hosts:
            raise InvalidPlanError(f"job {job.name} has no hosts")
        wanted = _wanted(job, blocks)
        for block in sorted(wanted.keys() | blocks.keys()):
            chunks, where = blocks[block], f"block {block} of job {job.name}"
            count = len(chunks)
            if not chunks or sorted((c.part, c.parts) for c in chunks) != [
                (part, count) for part in range(count)
            ]:
                raise InvalidPlanError(f"{where} lacks a chunk, or has one twice")
            if any((set(c.origins), set(c.targets)) != wanted.get(block) for c in chunks):
                raise InvalidPlanError(f"{where} has the wrong origins or targets")
            size = job.size / (1 if job.collective == "broadcast" else len(job.hosts))
            held = count * schedule.model.chunk_bytes * (1 + TOLERANCE)
            if job.collective != "demands" and held + 1 < size:
                raise InvalidPlanError(f"{where} is larger than its chunks")


def _wanted(job: PlannedJob, blocks: dict[int, list[Chunk]]) -> dict[int, _Ends]:
    everyone, root, ranks = set(job.hosts), {job.root or ""}, list(enumerate(job.hosts))
    match job.collective:
        case "allgather":
            return {rank: ({host}, everyone - {host}) for rank, host in ranks}
        case "alltoall":
            return {i * len(ranks) + j: ({a}, {b}) for i, a in ranks for j, b in ranks if i != j}
        case "broadcast":
            return {0: (root, everyone - root)}
        case "scatter":
            return {rank: (root, {host}) for rank, host in ranks if host != job.root}
        case "gather":
            return {rank: ({host}, root) for rank, host in ranks if host != job.root}
        case "reduce_scatter":
            return {rank: (everyone, {host}) for rank, host in ranks}
        case "allreduce":
            return {rank: (everyone, everyone) for rank, _ in ranks}
        case "demands":
            return {
                n: (set(first.origins), set(first.targets)) for n, (first, *_) in blocks.items()
            }
