"""The controller's gRPC API, and how clients and daemons connect.

`controller.proto` defines the service. After changing it, run `python -m wiresum.rpc.generate` and
commit the generated modules.

An address is `unix:PATH` or `HOST:PORT`. A client opens it with `channel`, which also maps gRPC's
statuses to wiresum's errors. The controller and the switch listen on it with `serving`, which
checks each call's token. Both sides read tokens and certificates with `credentials`, and hold a job
to the same `limits`.

A controller that makes its own certificate and tokens, with `identity`, gives out a value instead,
which `access` parses and `contact` follows. On a routed network `peers` binds the UDP sockets, on
the addresses and ports that `interfaces` allows. A cabled fabric's switches use `switch_keys`.
"""
