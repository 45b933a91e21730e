"""What users ask for: pip's options and requirements files, read without loss."""
