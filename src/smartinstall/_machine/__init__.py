"""The machine that builds are chosen for: detected, or declared by the user."""
