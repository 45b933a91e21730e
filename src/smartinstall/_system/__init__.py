"""Files, child processes, the cache folder and smartinstall's own settings."""
