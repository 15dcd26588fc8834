"""Draws a job's trees: as text, as DOT and as SVG."""
