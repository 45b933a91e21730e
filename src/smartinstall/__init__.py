"""Install the newest build that really runs on this machine."""
