"""pip and uv as programs: their settings, their arguments, and a run of either that leaves the environment whole."""
