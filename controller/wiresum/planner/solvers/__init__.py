"""Finds schedules. `planning.make_schedule` is the way in.

`timing` cuts data into chunks and time into epochs, and `model` is the graph in those units. Each
chunk needs a tree of timed hops from its source to its targets.

    search, router   the default solver: routes chunks one by one, then reroutes the late ones
    highs            exact and rolling-horizon solvers, which start from the search's plan
    reservations     the link time and buffer space that trees have taken
    bounds           lower bounds, which tell a solver when to stop
    reduction        a sum is planned as a broadcast on reversed links, and mirrored in time
    transfers        turns the trees into a schedule's transfers
"""
