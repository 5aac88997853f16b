"""Failures that a project has accepted: how each is described, the file that lists them, and what is new."""
