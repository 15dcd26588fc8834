"""Packets that people can read: from a testbed's ports, as lines, in a pcap and in Wireshark.

`layout` says where each field of a header is, which it reads from the compiled P4. `decoding` makes
a line of a frame from that, for captures and for the simulator's traces, and `dissector` makes a
Wireshark dissector. `capturing` takes frames from a running testbed: from an embedded switch's tap,
or through `interfaces` beside BMv2. `pcap` writes them to a file.
"""
