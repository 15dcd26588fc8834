"""P4Runtime for the embedded switch.

`service` answers the RPCs, and `arbitration` decides which controller may write. `pipeline` applies
entities to a datapath, through `tables` and `groups`, and needs no gRPC.
"""
