"""The controller admits jobs, maps their trees onto a topology and programs the switches.

Ranks join a job over gRPC. Once all have joined, the controller places the job on one or more trees
of switches, gives it a share of each switch's memory, and writes the table entries over P4Runtime.
The ranks then only renew their leases. No tensor passes through the controller, so running jobs go
on while it is down.

To use it from Python:

    client      asks a running controller about jobs, trees, slots and events
    reports     what the client returns
    topology    describes a fabric, from a file or a generator
    policies    decide how jobs share a switch's slots; you can add your own

Inside, each package imports only those above it in this list:

    placement   finds trees for a job, given the load of the others
    core        every decision, with no I/O and no clock; the simulator runs it too
    planning    plans collectives for running jobs, with `wiresum.planner`
    store       keeps the core's state in SQLite
    drivers     P4Runtime sessions with the switches
    server      the daemon, which joins all these to a clock, gRPC and Prometheus

This file imports none of them, because only the daemon may load finsy.
"""
