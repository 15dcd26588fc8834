"""Maps jobs' logical parameter-server trees onto the switches. See docs/placement.md."""
