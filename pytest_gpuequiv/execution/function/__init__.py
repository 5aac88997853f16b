"""Runs a Python function on a target: what is sent to the worker, and how it is called there."""
