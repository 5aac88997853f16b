"""The mode `bounds`, which puts each allocation against unmapped memory."""
