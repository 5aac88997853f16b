"""Settings and `Runs`: joins runs to checks and yields report data."""
