"""P4Runtime for the embedded switch. `pipeline` applies entities and needs no gRPC."""
