"""Plans for running jobs: the bridge from the controller to `wiresum.planner`.

A rank asks for the plan of one collective. `questions` gathers all that the answer depends on, and
`advice` answers it: the planner's schedule, which `hops` splits by rank, and the time that
`forecast` predicts for each algorithm, so that the ranks can take the fastest.

The daemon runs `advice` as a child process, which it can end at a deadline. Nothing here opens a
socket, so the simulator calls the same functions directly.
"""
