"""What the library shares with the other packages."""
