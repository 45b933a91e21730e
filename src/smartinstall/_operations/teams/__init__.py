"""What serves several machines at once: locks, wheelhouses, a project's branches, and choosing among them."""
