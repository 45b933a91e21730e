"""Frozen values and errors that every other part uses. Nothing here does any I/O."""
