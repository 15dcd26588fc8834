"""The reports that describe a cabled fabric's hosts, links and trees."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from wiresum.controller import reports
from wiresum.controller.core.jobs import occupied_hosts
from wiresum.controller.core.plane import ControlPlane
from wiresum.controller.core.preview import preview
from wiresum.controller.placement.description import describe
from wiresum.controller.server.queries import Queries, ranks_of_job
from wiresum.controller.topology.model import LearningTopology
from wiresum.controller.topology.network import name_link


class CabledQueries(Queries):
    _plane: ControlPlane

    def fabric(self) -> reports.Fabric:
        topology = self._plane.topology
        jobs_on: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for host, job in occupied_hosts(self._plane.jobs.values()):
            jobs_on[host][job.name] = None
        return reports.Fabric(
            self._switches(),
            tuple(
                reports.HostStatus(
                    h.name, str(h.ip), h.switch, h.gateway is not None, tuple(jobs_on[h.name])
                )
                for h in topology.hosts
            ),
            tuple(reports.LinkFault(name_link(k), why) for k, why in self._plane.faults.items()),
            learns_at=str(topology.service_ip) if isinstance(topology, LearningTopology) else "",
        )

    def tree(self, name: str) -> reports.Tree:
        job, layout = self._newest_placed(name)
        ranks, quota = ranks_of_job(job), partial(self._plane.quota, job)
        return describe(self._plane.network, name, layout.forest, job.domain_ranks, ranks, quota)

    def preview(self, size: int, hosts: Sequence[str]) -> reports.Tree:
        return preview(self._plane, size, hosts)

    def _ports(self, switch: str) -> tuple[dict[int, str], dict[int, str]]:
        network = self._plane.network
        return {h.port: h.name for h in network.hosts_on[switch]}, dict(network.cables[switch])
