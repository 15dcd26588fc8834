"""What `wiresum demo` runs and shows."""
