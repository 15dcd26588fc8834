"""The controller's side of P4Runtime. Only this package imports finsy.

`switches.Switches` keeps one `driver.Driver` for each switch of the topology. A driver opens a
`connection.Connection`, becomes the switch's primary controller by `election`, and runs the core's
reconciler on it. `probing` sends frames across the links between switches, to find faulty ones.
"""
