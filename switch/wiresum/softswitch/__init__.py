"""The embedded switch: a compiled v1model program in C, behind a P4Runtime server."""
