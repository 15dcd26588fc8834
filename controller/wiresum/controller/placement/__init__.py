"""Finds the trees of switches that sum a job. It keeps no state: `core.placer` does that.

Each rank sends a stream up a tree. A switch that sums sends one stream on, and one that only
forwards sends all that it gets. A link's load is the traffic of all jobs divided by its rate, and
placement seeks the least worst load. A job's chunks fall into up to 16 stripes by sequence number,
and stripes may take different trees, so one job can use several uplinks.

Ranks that share memory send one stream between them, so a "rank" here is a whole domain.

    trees, loads            the data: trees, and the traffic that they cause
    hosts                   the hosts for a job that names none
    search                  the best trees for one job, from `screening`, `growth` and `striping`
    rebalancing, exchange   moves of several jobs at once
    parting                 moves that only take jobs off each other's links
    description             the report that `wiresum tree` shows
"""
