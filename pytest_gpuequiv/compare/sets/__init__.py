"""The same elements or rows, in any order."""
