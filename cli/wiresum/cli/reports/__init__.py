"""Lays out what the commands print, as tables and drawings."""
