"""Runs a job's workers on a testbed, as torchrun would on a cluster.

`launcher.run_job` takes a `job.Job`, picks its hosts (`reservation`), starts the workers, forwards
their output (`relay`) and stops them (`shutdown`). `capture` and `probe` run wiresum's own jobs.
"""
