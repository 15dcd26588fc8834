"""A package, so that the fabric that these tests share ends after the last of them."""
