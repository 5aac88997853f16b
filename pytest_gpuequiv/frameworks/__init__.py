"""All that is particular to one framework, in a package for each. None is imported unless the user's code has.

A package's `adapter` moves its arrays and its state between processes. Its other modules are the patches that
instruments name. Those need only the standard library and the framework, since a command's own Python loads them.
"""
