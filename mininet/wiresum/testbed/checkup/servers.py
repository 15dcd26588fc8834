"""Tries the paths to servers. A server answers only a job's members, so the machines join one."""

import contextlib
import math
from collections.abc import Iterator

from wiresum.common.failures import describe_errno
from wiresum.joining import FIRST_SERVER, Settings, join
from wiresum.rpc.access import join_address
from wiresum.rpc.peers import ip_of
from wiresum.testbed.checkup import sizes
from wiresum.testbed.checkup.facts import Path


@contextlib.contextmanager
def paths_to_servers(settings: Settings, source: int) -> Iterator[list[Path]]:
    """The rank stays in the job until the block ends, for the other machines' sake."""
    with contextlib.ExitStack() as stack:
        membership = join(settings)
        stack.callback(membership.leave)
        engine = membership.start_engine(settings)
        stack.callback(engine.close)
        stack.callback(engine.abort)  # Closing would otherwise wait for peers that are cut off.
        paths = {}
        for server in membership.routing.routes.servers if membership.routing else ():
            ip = ip_of(server.peer, settings.controller)
            address = join_address(ip, server.peer.udp_port)
            paths[FIRST_SERVER + server.number] = Path(
                source, server.peer.host, address, sizes.interface_mtu(ip)
            )
        limits = {node: path.interface_mtu for node, path in paths.items()}
        sizes.search(limits, engine.ping, lambda node: engine.path(node)[2])
        for node, path in paths.items():
            _, round_trip, mtu, _ = engine.path(node)
            path.arrives, path.mtu = bool(mtu), mtu or None
            path.round_trip = round_trip if round_trip < math.inf else None
            if not mtu and (error := engine.socket_error()):
                path.refusal = describe_errno(error)
        yield list(paths.values())
