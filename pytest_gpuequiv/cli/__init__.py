"""The `gpuequiv` command."""
