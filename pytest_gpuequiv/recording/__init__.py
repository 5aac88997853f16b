"""Runs to and from a folder."""
