"""Measures the network between a job's workers, and infers the links that they share.

Rank 0 leads: `inference` chooses which pairs send at once, `meter` sizes and times those transfers,
and `agent` has the ranks carry them out. Nothing here reads a topology or asks a switch.
"""
