"""A routed network in virtual time: machines behind routers that drop and never mark.

`simulation` builds it as `wiring` lays it out. `control` runs the controller's routed plane and its
summing servers, and `membership` has each rank ping its peers and pass its routes to its engine.
"""
