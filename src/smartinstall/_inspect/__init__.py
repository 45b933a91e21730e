"""What a build says of itself, whether it is a remote wheel, a local one or installed files."""
