"""Operators that are built on the collectives."""
