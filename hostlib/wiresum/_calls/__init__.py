"""How a call's tensors become steps for the engine."""
