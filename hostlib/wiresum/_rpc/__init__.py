"""The controller's gRPC API: its .proto, the generated code and channel set-up."""
