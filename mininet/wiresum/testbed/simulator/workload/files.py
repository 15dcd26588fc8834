"""Loads a workload, and checks it against its topology."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

from wiresum import InputError
from wiresum.common.files import FilePath
from wiresum.controller.topology import Topology, load_topology
from wiresum.controller.topology.document import Document, read_document
from wiresum.controller.topology.validation import suggestion, validate_as
from wiresum.testbed.simulator.workload.schema import FORMAT_VERSION, JobEntry, WorkloadFile

_MOST_TENSOR_BYTES = 4 << 30
_MOST_COPIED_WORKERS = 4096  # Each has an engine and a stack.


@dataclass(frozen=True)
class SweptValue:
    """A value that a sweep gave to a key."""

    text: str
    number: float | None  # in seconds, bytes or bits a second, where it has a unit


@dataclass(frozen=True)
class Workload:
    """A workload file, with its topology loaded."""

    file: WorkloadFile
    topology: Topology
    swept: dict[str, SweptValue] = field(default_factory=dict)  # by key


def load_workload(path: FilePath) -> Workload:
    """Reads YAML or JSON. A topology file that it names is looked for beside it."""
    return resolve(read_document(path), Path(path).parent)


def resolve(
    document: Document, folder: Path, load: Callable[[Path | str], Topology] = load_topology
) -> Workload:
    """Checks a parsed file. A topology file that it names is looked for in `folder`."""
    file = validate_as(document, WorkloadFile, FORMAT_VERSION)
    beside = folder / file.topology
    try:
        topology = load(beside if beside.is_file() else file.topology)
    except (InputError, OSError) as error:
        raise document.error(("topology",), str(error)) from None
    if file.trunk_rate:
        links = (replace(link, rate=link.rate or file.trunk_rate) for link in topology.links)
        topology = replace(topology, links=tuple(links))
    if _most(file, lambda job: job.size * sum(job.tensors)) > _MOST_TENSOR_BYTES:
        limit = f"{_MOST_TENSOR_BYTES >> 30} GiB"
        raise document.error(("jobs",), f"the workers' tensors exceed {limit}: scale them down")
    if file.makes_copies and (workers := _most(file, lambda job: job.size)) > _MOST_COPIED_WORKERS:
        message = (
            f"the jobs may have {workers:,} workers, and the limit is {_MOST_COPIED_WORKERS:,}"
        )
        raise document.error(("job_count",), message)
    _check_jobs(document, file, topology)
    return Workload(file, topology)


def _most(file: WorkloadFile, amount: Callable[[JobEntry], int]) -> int:
    """The largest total over a run's jobs, whatever the seed."""
    amounts, count = list(map(amount, file.jobs)), file.job_count or len(file.jobs)
    return count * max(amounts) if file.draw == "random" else sum(islice(cycle(amounts), count))


def _check_jobs(document: Document, file: WorkloadFile, topology: Topology) -> None:
    hosts, seen = list(topology.host_by_name), set()
    for number, job in enumerate(file.jobs):
        if job.name in seen:
            raise document.error(("jobs", number, "name"), f"two jobs are named {job.name!r}")
        seen.add(job.name)
        for rank, host in enumerate(job.hosts or ()):
            if host not in topology.host_by_name:
                message = f"the topology has no host {host!r}{suggestion(host, hosts)}"
                raise document.error(("jobs", number, "hosts", rank), message)
        if not job.hosts and job.size > len(hosts):
            message = f"the topology has only {len(hosts)} hosts: share some with 'hosts'"
            raise document.error(("jobs", number, "workers"), message)
