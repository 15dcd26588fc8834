"""What `wiresum demo` runs and shows.

`run` trains a small `model` on a throwaway fabric, with `worker` as each rank, and `contest` then
lets two jobs compete for slots. `report` lays out what was measured.
"""
