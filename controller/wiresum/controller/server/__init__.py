"""The controller as a process: the core, joined to a clock, the switches and a gRPC service.

Everything runs on one asyncio loop. `daemon.serve` builds the parts for a cabled fabric, and
`routed.routed_controller` for a routed network. `service` takes each gRPC call, and hands it to
`runtime` if it may change something, or else to `queries`. After each change the runtime stores it,
and only then tells the switches and the ranks.

    Ranks       requests, sessions, roll_calls, restoring, plans
    Operators   queries, observer, watcher, metrics
    All calls   listening, rate_limit
    Cabled      cabled, cabled_queries, locating
    Routed      routed, routed_queries, servers
"""
