"""Starts Open MPI's ranks inside the hosts' namespaces, tuned for shared cores."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from wiresum.bench.hosts import Hosts
from wiresum.controller.topology import Host
from wiresum.testbed.network import HOST_INTERFACE

_PARAMETERS = {
    "pml": "ob1",
    "btl_tcp_if_include": HOST_INTERFACE,
    "oob_tcp_if_include": HOST_INTERFACE,
    "mpi_yield_when_idle": "1",
    "coll": "tuned,basic,libnbc,self,han",  # HAN runs only on a communicator that asks for it.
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


def mpirun_command(
    hosts: Hosts, directory: Path, worker: Sequence[str], shares_memory: bool
) -> list[str]:
    """What to run on the first host."""
    agent = directory / "enter-host"
    agent.write_text(_agent_script(hosts, directory))
    places = directory / "hosts"
    places.write_text("".join(f"{host.ip}\n" for host in hosts.members))
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", str(len(hosts.members))]
    command += ["-x", "MPI4PY_RC_THREAD_LEVEL=single"]  # mpi4py's default makes MPI take locks.
    command += ["--hostfile", str(places), "--map-by", "seq"]
    parameters = _PARAMETERS | {
        "btl": "vader,tcp,self" if shares_memory else "tcp,self",
        "btl_vader_backing_directory": str(directory),  # A killed rank would litter /dev/shm.
        "plm_rsh_agent": f"sh {agent}",
    }
    for name, value in parameters.items():
        command += ["--mca", name, value]
    return [*_named(hosts.members[0]), *command, *worker]


def _named(host: Host) -> list[str]:
    """Gives a command the host's address as its host name, by which Open MPI tells hosts apart."""
    return ["unshare", "--uts", "sh", "-c", f'hostname {host.ip} && exec "$@"', "sh"]


def _agent_script(hosts: Hosts, directory: Path) -> str:
    """Stands in for ssh. Each host gets its own temporary directory."""
    lines = ['address="$1"; shift', 'case "$address" in']
    for host in {host.name: host for host in hosts.members}.values():
        (own := directory / str(host.ip)).mkdir()
        enter = shlex.join([*hosts.prefix(host), *_named(host), "env", f"TMPDIR={own}", "sh", "-c"])
        lines.append(f'{host.ip}) exec {enter} "$*";;')
    return "\n".join([*lines, "esac", "exit 1", ""])
