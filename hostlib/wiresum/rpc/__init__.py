"""The controller's gRPC API, and how clients and both daemons connect."""
