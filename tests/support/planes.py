"""Jobs on a control plane that has no sockets and no clock."""

from wiresum.controller.core.jobs import RankState, Terms


def admit(plane, hosts, name=None, machine=b"", **terms):
    """With a `machine`, the ranks on each host share memory."""
    name = name or f"job{len(plane.jobs)}{hosts[0]}"
    for rank, host in enumerate(hosts):
        job = plane.join(
            name, rank, Terms(len(hosts), **terms), host=host, udp_port=9, now=0, machine=machine
        )
    plane.start(job, 0)
    return job


def finish(plane, job):
    for rank in range(job.terms.size):
        plane.depart(job.epoch, rank, RankState.LEFT, 0)


def all_entries(plane):
    plane.schedule()
    return {switch: plane.entries(switch) for switch in plane.memory}
