"""The controller's logic, which does no I/O and reads no clock.

Start with `base.Plane`. It is told what ranks do and what time it is, and works out the entries
that each switch should hold. A `reconciler.Reconciler` then makes one switch hold them. The plane
of a cabled fabric is `plane.ControlPlane`, and that of a routed network, whose switches are its
summing servers, is `routed.RoutedPlane`.

A switch's memory has two parts. A slot holds one chunk's partial sum, and all jobs share one pool
of slots. A ticket says which slot, if any, a position of a job's window is using, and each job
reserves its own range of tickets. A switch on which a job has no tickets only forwards it.

    Jobs        jobs, admission, domains, identifiers, shrinking
    Trees       placer, preview, link_health
    Hosts       learning
    Routed      peers, sites
    Memory      memory, scheduler, and what that goes by: activity, pressure
    Switches    entries, tables, reconciler, inspection
    Restarts    snapshots, receipts, reloading
    Operators   events, preemptions, diagnosis, explaining, call_log
"""
