"""What the tests share: generated wheels, an index on loopback, and machine profiles."""

from pathlib import Path

ROOT = Path(__file__).parents[2]  # of the checkout
