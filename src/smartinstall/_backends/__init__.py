"""pip and uv behind one small interface, and carrying a resolution out with them."""
