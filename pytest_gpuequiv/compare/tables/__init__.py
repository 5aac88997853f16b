"""Compares two tables: their schema, their rows by key, and statistics against the baseline's noise."""
