"""The embedded switch: a compiled v1model program in C, behind a P4Runtime server.

It takes the place of BMv2, in testbeds and on real clusters, and leaves aggregation to the P4.
A switch starts with no program. A controller sends it p4c's JSON over P4Runtime, and then entries
for its tables. Python handles those requests, and a C thread that never takes the GIL moves frames.

From the bottom up:

    translate   turns the JSON into C, which `program` compiles and caches
    datapath    one running program with its tables and counters: a frame in, frames out, no I/O
    ports       the sockets, each with a model of its link, and the forwarding thread (`native/`)
    tap         gives copies of the ports' frames to a capture
    p4runtime   the gRPC service, which applies a controller's writes to the datapath
    daemon      runs the switches that a `config.SwitchConfig` describes, in this process
    launch      runs them in a child process
    server      makes one a summing server, which joins a controller on a routed network
"""
