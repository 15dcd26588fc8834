"""Starts Open MPI's ranks inside the hosts' namespaces, tuned for TCP on shared cores."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from wiresum.bench.hosts import Hosts
from wiresum.testbed.network import HOST_INTERFACE

_PARAMETERS = {
    "pml": "ob1",
    "btl": "tcp,self",
    "btl_tcp_if_include": HOST_INTERFACE,
    "oob_tcp_if_include": HOST_INTERFACE,
    "mpi_yield_when_idle": "1",
    "coll": "tuned,basic,libnbc,self",
    "coll_tuned_use_dynamic_rules": "1",
    # The rendezvous protocol would leave a shaped link idle once in each step.
    "btl_tcp_eager_limit": str(4 << 20),
    "btl_tcp_rndv_eager_limit": str(4 << 20),
    "btl_tcp_max_send_size": str(4 << 20),
    # The daemons stay mpirun's descendants, and so end with it.
    "plm_rsh_no_tree_spawn": "1",
    "orte_leave_session_attached": "1",
    "rtc": "^hwloc",
}


def mpirun_command(hosts: Hosts, directory: Path, worker: Sequence[str]) -> list[str]:
    """What to run on the first host."""
    agent = directory / "enter-host"
    agent.write_text(_agent_script(hosts, directory))
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", str(len(hosts.members))]
    command += ["--host", ",".join(str(host.ip) for host in hosts.members)]
    for name, value in {**_PARAMETERS, "plm_rsh_agent": f"sh {agent}"}.items():
        command += ["--mca", name, value]
    return [*command, *worker]


def _agent_script(hosts: Hosts, directory: Path) -> str:
    """Stands in for ssh. The hosts share a name, so each needs its own temporary directory."""
    lines = ['address="$1"; shift', 'case "$address" in']
    for host in hosts.members:
        (own := directory / str(host.ip)).mkdir()
        enter = shlex.join([*hosts.prefix(host), "env", f"TMPDIR={own}", "sh", "-c"])
        lines.append(f'{host.ip}) exec {enter} "$*";;')
    return "\n".join([*lines, "esac", "exit 1", ""])
