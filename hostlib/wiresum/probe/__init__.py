"""Measures the network between a job's workers, and infers the links that they share.

It first times each pair of hosts alone. Then it has several pairs send at once: flows that slow
each other down share a link. The result is a `tree` of inferred switches and links, which the
planner can read as a graph file. Nothing here reads a topology or asks a switch.

Every rank calls `survey.take_part`, and rank 0 leads. `pairs` orders the pairs, `inference` chooses
which send at once, `meter` sizes and times the transfers, and each rank's `agent` carries them out.
"""
