"""How a rank joins its job, holds its place and leaves.

`init` fills in its arguments from the `environment` and settles its `arithmetic`, which gives the
rank's `Settings`. With those the rank asks the controller to join. Once all ranks have asked and
the switches are programmed, each gets a `Membership`, and `path_check` proves that a packet of full
size crosses the fabric. Ranks on one host also set up their `shared_memory`. If no controller is
named, rank 0 first starts a `private_controller`, and tells the others of it in a `meeting`.
`naming` keeps apart launches that have the same name. On a routed network the rank pings its peers
in `routed`, and on a fabric that learns its hosts it shows where it is cabled in `locating`.

A rank's place is a lease. A `Session` renews the leases of a communicator and its subgroups from
one thread, and brings the controller's updates, such as which ranks have died. The job keeps
running while the controller is down, and the session reconnects when it is back. Each renewal also
carries the rank's `vitals`.

`membership` is the interface that a communicator sees, and `controller` implements it.
"""
