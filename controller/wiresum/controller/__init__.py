"""The controller: it admits jobs, maps their trees onto a topology and programs the switches.

`client` talks to a running controller and `daemon` is one. This file imports neither, because
only the daemon may load finsy.
"""
