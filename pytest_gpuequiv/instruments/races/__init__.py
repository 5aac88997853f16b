"""The mode `races`, which runs the user's kernels under other legal schedules."""
