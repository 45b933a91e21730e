"""smartinstall sync, for a project that has no lock: find what it needs, install that, and prove its scripts."""
