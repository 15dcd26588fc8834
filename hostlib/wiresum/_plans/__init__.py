"""Runs a collective by a schedule that the planner made for the job's links.

A rank asks the controller for its own part of a schedule, a list of hops, and keeps the answer
(`planning`). For each call that the plan fits, it turns the hops into a table of steps for the
engine (`plan_steps`), and offers the plan in the call's handshake (`offers`). The plan runs only if
every rank offers the same one. Otherwise the call takes its usual route, so the ranks need not get
their answers at the same time. The result's bits are the same either way.

A job may also find its links by itself (`measuring`). The schedule's own format is in
`wiresum.common.schedule`.
"""
