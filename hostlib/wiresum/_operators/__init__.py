"""What is built on the collectives, with no protocol of its own.

- `parameter_server` makes a remote call out of a reduce and a broadcast.
- `fused` cuts a matrix product into pieces, and computes one while the next is on the wire.
- `cores` divides a machine's cores between engines and computation, so that the two can overlap.
  `core_shares` does the arithmetic, within the limits that `cgroups` reads.
"""
