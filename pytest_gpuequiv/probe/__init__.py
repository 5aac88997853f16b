"""Sees what a child process does on its GPU, and carries settings to it and events back.

The parent uses `build` and `monitor`. The child uses `inside`, and the C library in native/.
"""
