"""Loads a workload, and puts its jobs on hosts."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from wiresum import InputError
from wiresum.common.files import FilePath
from wiresum.controller.topology import Topology, load_topology
from wiresum.controller.topology.document import Document, read_document
from wiresum.controller.topology.validation import suggestion, validate_as
from wiresum.testbed.simulator.workload.schema import FORMAT_VERSION, WorkloadFile

_MOST_TENSOR_BYTES = 4 << 30


@dataclass(frozen=True)
class Workload:
    """A workload file, with its topology loaded and every job placed on hosts."""

    file: WorkloadFile
    topology: Topology
    hosts: dict[str, list[str]]  # by job, and then by rank


def load_workload(path: FilePath) -> Workload:
    """Reads YAML or JSON. A topology file that it names is looked for beside it."""
    return resolve(read_document(path), Path(path).parent)


def resolve(document: Document, folder: Path) -> Workload:
    """Checks a parsed file. A topology file that it names is looked for in `folder`."""
    file = validate_as(document, WorkloadFile, FORMAT_VERSION)
    beside = folder / file.topology
    try:
        topology = load_topology(beside if beside.is_file() else file.topology)
    except (InputError, OSError) as error:
        raise document.error(("topology",), str(error)) from None
    if file.trunk_rate:
        links = (replace(link, rate=link.rate or file.trunk_rate) for link in topology.links)
        topology = replace(topology, links=tuple(links))
    if sum(job.size * sum(job.tensors) for job in file.jobs) > _MOST_TENSOR_BYTES:
        limit = f"{_MOST_TENSOR_BYTES >> 30} GiB"
        raise document.error(("jobs",), f"the workers' tensors exceed {limit}: scale them down")
    return Workload(file, topology, _assign_hosts(document, file, topology))


def _assign_hosts(
    document: Document, file: WorkloadFile, topology: Topology
) -> dict[str, list[str]]:
    """A job that names no hosts gets the least busy ones, in order."""
    names = list(topology.host_by_name)
    busy = Counter(host for job in file.jobs for host in job.hosts or ())
    hosts: dict[str, list[str]] = {}
    for number, job in enumerate(file.jobs):
        if job.name in hosts:
            raise document.error(("jobs", number, "name"), f"two jobs are named {job.name!r}")
        for rank, host in enumerate(job.hosts or ()):
            if host not in topology.host_by_name:
                message = f"the topology has no host {host!r}{suggestion(host, names)}"
                raise document.error(("jobs", number, "hosts", rank), message)
        if not job.hosts:
            if job.size > len(names):
                message = f"the topology has only {len(names)} hosts: share some with 'hosts'"
                raise document.error(("jobs", number, "workers"), message)
            chosen = sorted(names, key=lambda name: busy[name])[: job.size]
            busy.update(chosen)
        hosts[job.name] = job.hosts or chosen
    return hosts
