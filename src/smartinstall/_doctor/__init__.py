"""Whether an environment works: test computations, and the causes of failure."""
