"""How a rank joins its job, holds its place and leaves."""
