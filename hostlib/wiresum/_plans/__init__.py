"""How a planned schedule becomes steps for the engine."""
