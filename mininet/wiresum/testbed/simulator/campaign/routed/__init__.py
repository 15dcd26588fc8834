"""The campaign's seeds on a routed network, whose jobs are direct or served.

`scenario` draws the machines, sites, servers and intruder, `mishaps` starts and kills servers and
changes MTUs, and `trials` runs both kinds of seed and adds the promises of the tunnels.
"""
