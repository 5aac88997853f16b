"""Writes down every launch of a run, with a sketch of each array before and after it. It runs in a worker.

The frameworks' patches and native.py tell `tracer` of each launch. The package `locating` reads the trace.
"""
