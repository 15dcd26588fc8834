"""A package, so that the switch that these tests share ends after the last of them."""
