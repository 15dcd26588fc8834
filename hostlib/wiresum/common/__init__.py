"""Definitions that the library shares with the controller, the testbeds and the command.

None is public, and none knows of a communicator. Import each module by name: this file imports
nothing, so that the command starts without NumPy or gRPC.

- Collectives: `elements` (types and operators), `algorithm` (switch, ring or plan), `congestion`,
  `schedule` (a plan and its file) and `failures` (the wording of errors that name ranks).
- MPI: `mpi_rules` (which of its reductions are taken over).
- The process: `launchers`, `signals`, `memory`, `memory_files` and `open_files`.
- Users' files: `files` (limits, decoding and names) and `plots`.
"""
