"""The controller's state on disk, so that running jobs outlive a restart.

`state_file` reads and writes one SQLite file, whose records are the classes of `core.snapshots`.
`checkpointer` decides what to write and when. `write_ahead_log` checks the log that earlier
controllers left beside the file.
"""
