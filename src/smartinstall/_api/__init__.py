"""The public functions and their values. They print nothing, and read the same configuration as the command."""
