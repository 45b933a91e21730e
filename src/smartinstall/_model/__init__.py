"""Frozen values and errors that every other part uses. The only state here is the secrets that `tokens` must mask."""
