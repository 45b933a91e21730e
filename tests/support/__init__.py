"""What the tests share: generated wheels, an index on loopback, and machine profiles."""
