"""One request for pip or uv: open it, plan it, and write the plan out as an install."""
