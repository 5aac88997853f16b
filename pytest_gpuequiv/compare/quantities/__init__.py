"""Judges the numbers of tables, text, JSON and metrics: each quantity is a column, and gets an array's verdict."""
