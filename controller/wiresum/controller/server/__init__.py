"""The controller as a process: its clock, its gRPC service and its metrics."""
