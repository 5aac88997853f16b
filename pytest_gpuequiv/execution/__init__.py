"""Targets, workers, commands, and evidence of what ran."""
