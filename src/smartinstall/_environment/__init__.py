"""The Python environment that is installed into: its interpreter and what it holds."""
