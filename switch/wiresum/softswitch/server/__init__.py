"""A summing server: an embedded switch with one gateway port, on a routed network.

The controller programs it over P4Runtime like any other switch. But no topology names it, so it
calls the controller first, and learns from it which jobs' ranks it may hear and answer.

    summer      one server's sockets, switch and jobs
    enrolment   offers a server to the controller, and again whenever the two lose touch
    metrics     what servers refused or lost, for Prometheus
"""
