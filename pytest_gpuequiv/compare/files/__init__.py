"""Compares files, and folders of them, by what they hold."""
