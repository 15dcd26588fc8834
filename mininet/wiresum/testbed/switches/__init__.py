"""The two kinds of switch that a testbed can start. Both run the same compiled P4."""
