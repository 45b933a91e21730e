"""Read a project's folder for what it needs. None of its code or commands is run, and no index is asked."""
