"""Rewrite a file for one machine, so that a plain installer gets the right builds from it."""
