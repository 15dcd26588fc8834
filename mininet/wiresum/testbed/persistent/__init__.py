"""Fabrics that outlive the command that started them.

`commands` has `up` and `down`, and `daemon` is the background process that owns the fabric.
"""
