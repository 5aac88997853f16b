"""Instruments change or observe how code runs in a child process. base.py says how to write one."""
