"""What `wiresum demo` runs and shows.

`run` trains a small `model` on a throwaway fabric, with `worker` as each rank, and `contest` then
lets jobs compete for a link and for slots. `report` lays out what was measured.
"""
