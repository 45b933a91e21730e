"""conda, mamba and micromamba: match specs for a machine, and environment.yml."""
