"""The controller's logic, which does no I/O and reads no clock."""
