"""`python -m wiresum.controller`: the daemon as a testbed starts it."""

import argparse
import sys
from pathlib import Path

from wiresum import Error, InputError
from wiresum.controller.policies import DEFAULT_POLICY
from wiresum.controller.server.daemon import serve
from wiresum.controller.topology import load_topology, parse_size


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m wiresum.controller")
    parser.add_argument("--topology", required=True, help="a YAML or JSON file")
    parser.add_argument("--listen", required=True, help="unix:PATH or a loopback HOST:PORT")
    parser.add_argument("--memory", help="for each switch (default: 10MB)")
    parser.add_argument("--slots", type=int, help="for each switch, instead of --memory")
    parser.add_argument("--policy", default=DEFAULT_POLICY, help="how jobs share the slots")
    parser.add_argument("--state", type=Path, help="the SQLite file (default: keep nothing)")
    parser.add_argument("--metrics", help="a loopback HOST:PORT for Prometheus")
    options = parser.parse_args()
    try:
        serve(
            load_topology(options.topology),
            listen=options.listen,
            memory=None if options.memory is None else parse_size(options.memory),
            slots=options.slots,
            policy=options.policy,
            state=options.state,
            metrics=options.metrics,
            reread=lambda: load_topology(options.topology),
            on_listening=lambda address: print(f"controller listening on {address}", flush=True),
        )
    except Error as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
