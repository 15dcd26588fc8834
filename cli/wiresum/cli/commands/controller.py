from pathlib import Path
from typing import Annotated

import typer

from wiresum import InputError
from wiresum.cli.options import (
    SWITCH_TOKEN,
    Insecure,
    MaxPriority,
    Memory,
    Metrics,
    Policy,
    Slots,
    TlsCert,
    TlsKey,
    TopologyFile,
    file_option,
    token_file,
)

_WORKER_TOKEN = "WIRESUM_WORKER_TOKEN"
_OPERATOR_TOKEN = "WIRESUM_OPERATOR_TOKEN"
_TLS_ADVICE = "TLS with it failed: start it with this controller's operator's value, and no other"


def controller(
    topology: TopologyFile,
    listen: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="unix:PATH, or HOST:PORT; port 0 takes a free one."),
    ] = "127.0.0.1:9560",
    memory: Memory = None,
    slots: Slots = None,
    policy: Policy = None,
    max_priority: MaxPriority = None,
    state: Annotated[
        Path | None,
        file_option(
            "Where running jobs are remembered. Its own certificate and tokens are kept beside it. "
            "[default: ~/.local/state/wiresum/TOPOLOGY.db]"
        ),
    ] = None,
    metrics: Metrics = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    worker_token_file: Annotated[Path | None, token_file("the workers'", _WORKER_TOKEN)] = None,
    operator_token_file: Annotated[
        Path | None, token_file("the operator's", _OPERATOR_TOKEN)
    ] = None,
    switch_token_file: Annotated[Path | None, token_file("the switches'", SWITCH_TOKEN)] = None,
    switch_ca: Annotated[
        Path | None, file_option("Reach switches by TLS, trusting these certificates.")
    ] = None,
    insecure: Insecure = False,
) -> None:
    """Run the controller of a real cluster.

    It programs the topology's switches, whenever they start, and admits jobs. Workers find it
    through WIRESUM_CONTROLLER. It runs until it is interrupted or terminated, and carries on the
    running jobs when it is started again. SIGHUP makes it apply the topology file anew. Beyond
    loopback, unless given TLS and both tokens, it makes and keeps its own. It then prints the
    workers' value of WIRESUM_CONTROLLER, and names a private file with the operator's.

    \b
    Example:
      wiresum controller --topology cluster.yaml --listen 10.9.0.1:9560
      wiresum controller --topology cluster.yaml --listen unix:/run/wiresum.sock
    """
    from wiresum.cli.values import give_out, keep_in
    from wiresum.controller.drivers.connection import SwitchAccess
    from wiresum.controller.policies import DEFAULT_POLICY
    from wiresum.controller.server.daemon import serve
    from wiresum.controller.topology.files import load_cluster
    from wiresum.rpc.channel import CERTIFICATE_NAME, ignore_web_proxies, is_local
    from wiresum.rpc.credentials import read_authority, read_identity, read_token
    from wiresum.rpc.identity import default_directory
    from wiresum.rpc.serving import Security
    from wiresum.rpc.switch_keys import switch_authority, switch_token

    security = Security(
        identity=read_identity(tls_cert, tls_key),
        token=read_token(_OPERATOR_TOKEN, operator_token_file),
        worker_token=read_token(_WORKER_TOKEN, worker_token_file),
        insecure=insecure,
    )
    if (security.token is None) != (security.worker_token is None):
        raise InputError("give both --worker-token-file and --operator-token-file, or neither")
    cluster = load_cluster(topology)
    switch_access = SwitchAccess(
        read_authority(switch_ca) if switch_ca else None,
        read_token(SWITCH_TOKEN, switch_token_file),
    )
    directory, own = state.parent if state else default_directory(), None
    if security == Security() and not is_local(listen):
        own = keep_in(directory, "--state")
        security = own.security
        if switch_ca is None:
            switch_access = SwitchAccess(
                switch_authority(own.token), switch_token(own.token), CERTIFICATE_NAME, _TLS_ADVICE
            )

    def announce(address: str) -> None:
        lines = give_out(own, directory, address, "wiresum switch").lines if own else []
        print(f"controller listening on {address}", *lines, sep="\n", flush=True)

    ignore_web_proxies()
    serve(
        cluster,
        listen=listen,
        memory=memory,
        slots=slots,
        policy=policy or DEFAULT_POLICY,
        max_priority=max_priority,
        state=state or directory / f"{Path(topology).stem}.db",
        security=security,
        metrics=metrics,
        switch_access=switch_access,
        reread=lambda: load_cluster(topology),
        on_listening=announce,
    )
