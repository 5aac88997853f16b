"""Two values in, a `Comparison` out. No processes and no pytest."""
