"""The reports that describe a routed network's hosts, sites and servers."""

from collections import defaultdict
from collections.abc import Sequence

from wiresum import InputError
from wiresum.controller import reports
from wiresum.controller.core.domains import ranks_of
from wiresum.controller.core.jobs import ManagedJob
from wiresum.controller.core.routed import SERVER_KIND, SERVER_PORT, RoutedPlane
from wiresum.controller.server.queries import Queries, ranks_of_job

_WORKERS = "workers"  # A server counts the traffic of all its peers together.


class RoutedQueries(Queries):
    _plane: RoutedPlane

    def fabric(self) -> reports.Fabric:
        jobs_on: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        # A forming job's labels are not settled, and each of its ranks asks for this as it joins.
        for job in self._plane.jobs.values():
            for member in job.members.values() if job.layout else ():
                if member.peer and member.present:
                    jobs_on[member.peer.host, member.peer.ip][job.name] = None
        hosts = tuple(
            reports.HostStatus(name, ip, "", False, tuple(jobs))
            for (name, ip), jobs in sorted(jobs_on.items())
        )
        return reports.Fabric(self._switches(), hosts, routed=True)

    def tree(self, name: str) -> reports.Tree:
        job, layout = self._newest_placed(name)
        ranks, sites = ranks_of_job(job), job.sites
        nodes = tuple(
            reports.TreeNode(
                switch=node.switch,
                kind=SERVER_KIND,
                parent=None,
                children=(),
                ranks=tuple(ranks[rank] for rank in ranks_of(job.domain_ranks, node.ranks)),
                quota=self._plane.quota(job, node.switch),
                tree=number,
            )
            for number, node in enumerate(layout.forest.nodes)
        )
        described = tuple(
            reports.Site(
                tuple(ranks[r] for r, member in sorted(job.members.items()) if member.site == site),
                tuple(node.switch for node in layout.forest.nodes if sites[node.ranks[0]] == site),
            )
            for site in sorted(set(sites))
        )
        return reports.Tree(name, "", nodes, (), "", (), described or (reports.Site(ranks, ()),))

    def preview(self, size: int, hosts: Sequence[str]) -> reports.Tree:
        raise InputError(
            "a routed network has no tree to preview: a job finds its servers as it starts"
        )

    def _servers_of(self, job: ManagedJob) -> tuple[str, ...]:
        return tuple(self._plane.summing(job))

    def _ports(self, switch: str) -> tuple[dict[int, str], dict[int, str]]:
        return {SERVER_PORT: _WORKERS}, {}
