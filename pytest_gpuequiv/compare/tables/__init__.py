"""Compares two tables: their schema, their rows by key, and statistics against the baseline's noise."""

from .check import assert_tables_close

__all__ = ["assert_tables_close"]
