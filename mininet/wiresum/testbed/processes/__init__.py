"""Starts child processes and ends them by id, so that none outlives its testbed."""
