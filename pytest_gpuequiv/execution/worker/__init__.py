"""Workers: the child processes that run functions and tests, each on one target."""
